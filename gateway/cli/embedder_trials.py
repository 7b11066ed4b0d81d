"""`stateroom check` for embedding models and rerankers."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from backends.checkpoint.checkpoint import Checkpoint
from backends.checkpoint.kind import RERANK
from backends.protocol import Embedder, EmbedderInput, Floats
from backends.system.resources import available_memory
from gateway.cli.client import Client
from gateway.cli.http_trials import QUESTIONS, TOLERANCE, Finding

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
    return _within_rounding(trial, _vectors(embedder, inputs), theirs, embedder.info.dtype)


def embedder_http_trials(client: Client, kind: str, dtype: str | None = None) -> Iterator[Finding]:
    """`dtype` is what the server computes in, if that is known."""

    def ask(*texts: str) -> Floats:
        if kind == RERANK:
            items = client.post("/v1/rerank", query=QUERY, documents=texts)["results"]
            by_index = {item["index"]: [item["relevance_score"]] for item in items}
        else:
            items = client.post("/v1/embeddings", input=texts)["data"]
            by_index = {item["index"]: item["embedding"] for item in items}
        return np.array([by_index[index] for index in range(len(texts))], np.float32)

    alone = np.concatenate([ask(text) for text in TEXTS])
    distinct = len(np.unique(alone, axis=0))
    verdict = f"{distinct} different results for {len(TEXTS)} texts"
    yield Finding("alone", "pass" if distinct == len(TEXTS) else "FAIL", verdict)
    yield _within_rounding("rows of a batch", ask(*TEXTS), alone, dtype)
    with ThreadPoolExecutor(len(TEXTS)) as pool:
        together = np.concatenate(list(pool.map(ask, TEXTS)))
    yield _within_rounding("together", together, alone, dtype)


def _vectors(embedder: Embedder, inputs: Sequence[EmbedderInput]) -> Floats:
    encoding = embedder.embed(inputs)
    while True:
        try:
            next(encoding)
        except StopIteration as end:
            vectors: Floats = end.value
            return vectors


def _within_rounding(trial: str, got: Floats, want: Floats, dtype: str | None) -> Finding:
    if np.array_equal(got, want):
        return Finding(trial, "pass", "the same bits")
    allowed = TOLERANCE[dtype or "bfloat16"]
    error = np.linalg.norm(got - want) / np.linalg.norm(want)
    detail = f"results differ by {error:.1e} of their size; {allowed:.1e} is allowed"
    return Finding(trial, "pass" if error < allowed else "FAIL", detail)
