"""The trial of an embedding model or a reranker against transformers' own model."""

from collections.abc import Sequence

import numpy as np

from backends.checkpoint.checkpoint import Checkpoint
from backends.checkpoint.kind import RERANK
from backends.protocol import Embedder, EmbedderInput, Floats
from backends.system.resources import available_memory
from gateway.cli.check.http_trials import QUESTIONS, TOLERANCE, Finding

TEXTS = (*QUESTIONS[:2], "Rain.", "The shop opens at nine and closes at six.")
QUERY = "When does the shop open?"


def embedder_against_transformers(embedder: Embedder, checkpoint: Checkpoint) -> Finding:
    trial = "against transformers"
    if checkpoint.tensors.quantised or not checkpoint.has_standard_weights:
        return Finding(trial, "skip", "it needs unquantised safetensors")
    if not embedder.info.supports_batching:
        return Finding(trial, "skip", "it runs on transformers")
    needed = 4 * checkpoint.tensors.parameter_count()
    if 1.5 * needed > available_memory():
        return Finding(trial, "skip", f"a float32 copy of {needed / 1e9:.1f} GB does not fit")
    from backends.fallback.embedder import TransformersEmbedder

    inputs = []
    for text in TEXTS:
        texts = (QUERY, text) if checkpoint.kind == RERANK else (text,)
        tokens = checkpoint.tokenizer.tokenizer.encode(*texts)
        length = embedder.info.context_length
        inputs.append(EmbedderInput(tokens.ids[:length], tokens.type_ids[:length]))
    theirs = _vectors(TransformersEmbedder(checkpoint, "cpu", "float32"), inputs)
    error = np.linalg.norm(_vectors(embedder, inputs) - theirs) / np.linalg.norm(theirs)
    allowed = TOLERANCE[embedder.info.dtype]
    detail = f"results differ by {error:.1e} of their size; {allowed:.1e} is allowed"
    return Finding(trial, "pass" if error < allowed else "FAIL", detail)


def _vectors(embedder: Embedder, inputs: Sequence[EmbedderInput]) -> Floats:
    encoding = embedder.embed(inputs)
    while True:
        try:
            next(encoding)
        except StopIteration as end:
            vectors: Floats = end.value
            return vectors
