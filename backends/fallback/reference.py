"""What transformers itself computes for a checkpoint, to check a backend against."""

from collections.abc import Sequence

import torch

from backends.checkpoint.checkpoint import Checkpoint
from backends.fallback.transformers_model import load_pretrained


@torch.inference_mode()
def reference_logprobs(
    checkpoint: Checkpoint, source: Sequence[int], fed: Sequence[int], wanted: Sequence[int]
) -> list[float]:
    """The logprob of each wanted token after the last fed ones: one uncached pass in float32."""
    model = load_pretrained(checkpoint, "cpu", "float32")
    inputs = {"input_ids": torch.tensor([fed])}
    if model.config.is_encoder_decoder:
        inputs = {"input_ids": torch.tensor([source]), "decoder_input_ids": torch.tensor([fed])}
    logprobs = model(**inputs, use_cache=False).logits[0, -len(wanted) :].log_softmax(-1)
    return [float(row[token]) for row, token in zip(logprobs, wanted, strict=True)]
