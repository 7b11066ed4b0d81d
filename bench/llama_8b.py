"""The shape that the GPU backends are counted and timed on."""

from math import prod

from backends.models.random_llama import RandomLlama

LLAMA_3_8B = RandomLlama(
    "q4_k_m", layers=32, width=4096, inner=14336, heads=32, kv_heads=8, vocab_size=128256
)
STORED_BITS = {"bfloat16": 16, "q8_0": 8.5, "q4_k": 4.5, "q6_k": 6.5625}  # of a weight, in a file


def weight_bytes(model: RandomLlama) -> int:
    """In a file, of the matrices that every step reads: all but the embedding."""
    tensors = model.tensors().items()
    read = [t for name, t in tensors if len(t.shape) == 2 and "embed_tokens" not in name]
    return int(sum(prod(tensor.shape) * STORED_BITS[tensor.format] / 8 for tensor in read))
