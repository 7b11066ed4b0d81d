"""A model with the shape of Llama 3 8B and random weights, and streams that run on it."""

from collections.abc import Sequence
from math import prod

import numpy as np

from backends.cache.kv_cache import KvCache
from backends.cache.pool import PagePool
from backends.checkpoint.random_tensors import float_tensor, random_matrix
from backends.checkpoint.tensors import Tensors
from backends.models import llama
from backends.models.runner import Runner
from backends.ops.protocol import Device, M, R, V, erase_device_types
from backends.protocol import PendingPass, PendingToken, SamplingParams, Span

VOCABULARY = 128_256
WIDTH = 4096
INNER = 14_336
KV_WIDTH = 1024
LAYERS = 32
BITS_IN_A_FILE = {"q4_k": 4.5, "q6_k": 6.5625, "q8_0": 8.5, "bfloat16": 16, "float32": 32}

GREEDY = SamplingParams()
SAMPLED = SamplingParams(temperature=0.7, top_p=0.9, draw=0.3)


def llama_tensors(precision: str, layers: int = LAYERS) -> Tensors:
    """`precision` is one format for all matrices, or llama.cpp's mix, q4_k_m."""
    usual, finer = ("q4_k", "q6_k") if precision == "q4_k_m" else (precision, precision)
    norm = float_tensor(np.ones(WIDTH, np.float32))
    modules = {
        "model.embed_tokens": random_matrix(VOCABULARY, WIDTH, usual),
        "model.norm": norm,
        "lm_head": random_matrix(VOCABULARY, WIDTH, finer, seed=1),
    }
    for index in range(layers):
        sensitive = finer if _gets_more_bits(index, layers) else usual
        matrices = {
            "self_attn.q_proj": (WIDTH, WIDTH, usual),
            "self_attn.k_proj": (KV_WIDTH, WIDTH, usual),
            "self_attn.v_proj": (KV_WIDTH, WIDTH, sensitive),
            "self_attn.o_proj": (WIDTH, WIDTH, usual),
            "mlp.gate_proj": (INNER, WIDTH, usual),
            "mlp.up_proj": (INNER, WIDTH, usual),
            "mlp.down_proj": (WIDTH, INNER, sensitive),
        }
        layer = f"model.layers.{index}"
        for seed, (name, matrix) in enumerate(matrices.items(), start=2):
            modules[f"{layer}.{name}"] = random_matrix(*matrix, seed=seed)
        modules[f"{layer}.input_layernorm"] = norm
        modules[f"{layer}.post_attention_layernorm"] = norm
    return Tensors({f"{name}.weight": tensor for name, tensor in modules.items()})


def build_llama(device: Device[R, M, V], tensors: Tensors) -> Runner:
    config = {
        **llama.FAMILY.defaults,
        "vocab_size": VOCABULARY,
        "hidden_size": WIDTH,
        "intermediate_size": INNER,
        "num_hidden_layers": sum(name.endswith("q_proj.weight") for name in tensors),
        "num_attention_heads": 32,
        "num_key_value_heads": 8,
        "max_position_embeddings": 131_072,
        "rope_theta": 500_000.0,
    }
    return Runner(erase_device_types(device), llama.FAMILY, config, tensors)


def step_weight_bytes(tensors: Tensors) -> float:
    """What a file spends on the weights that every step reads: all but the embedding."""
    read = [tensor for name, tensor in tensors.items() if "embed_tokens" not in name]
    return sum(prod(tensor.shape) * BITS_IN_A_FILE[tensor.format] / 8 for tensor in read)


def _gets_more_bits(index: int, layers: int) -> bool:
    """The first and last eighth of the layers, and every third one between."""
    eighth = layers // 8
    return index < eighth or index >= 7 * layers // 8 or (index - eighth) % 3 == 2


class Streams:
    """Sequences that advance together, as the engine would drive them."""

    def __init__(self, backend: Runner, count: int, position: int = 0) -> None:
        self._backend = backend
        self._position = position
        groups = list(zip(backend.cache_kinds, backend.create_stores(), strict=True))
        pool = PagePool(2**62)
        self._caches = [KvCache(pool, groups, (), backend.info.step_tokens) for _ in range(count)]

    def reserve(self, rows: int) -> None:
        for cache in self._caches:
            cache.reserve(0, self._position + rows)

    def submit(
        self, tokens: Sequence[Sequence[int | PendingToken]], params: SamplingParams
    ) -> PendingPass:
        """Feeds each stream as many tokens, for which there must be room."""
        pairs = zip(self._caches, tokens, strict=True)
        spans = [Span(cache, self._position, own, [params]) for cache, own in pairs]
        self._position += len(tokens[0])
        return self._backend.submit(spans)

    def rewind(self, position: int) -> None:
        self._position = position
