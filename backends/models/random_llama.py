"""A Llama of random weights, and caches for it, for trials and counts that have no files."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from backends.cache.kv_cache import KvCache
from backends.cache.pool import PagePool
from backends.checkpoint.config import Config
from backends.checkpoint.random_tensors import float_tensor, random_matrix
from backends.checkpoint.tensors import Tensors
from backends.models import llama
from backends.models.registry import family_config
from backends.models.runner import Runner
from backends.ops.protocol import Device, M, R, V, erase_device_types

POOL_BYTES = 2**40
MATRICES_IN_A_LAYER = 7


@dataclass(frozen=True)
class RandomLlama:
    form: str  # as in `random_matrix`, or q4_k_m
    layers: int
    width: int
    inner: int
    heads: int
    kv_heads: int
    vocab_size: int

    def config(self) -> Config:
        return {
            "model_type": "llama",
            "num_hidden_layers": self.layers,
            "hidden_size": self.width,
            "intermediate_size": self.inner,
            "num_attention_heads": self.heads,
            "num_key_value_heads": self.kv_heads,
            "vocab_size": self.vocab_size,
        }

    def tensors(self) -> Tensors:
        """Q4_K_M is llama.cpp's mix: Q6_K for the head, and for V and down in half the layers."""
        usual = finer = self.form
        if self.form == "q4_k_m":
            usual = "q4_k"
            finer = "q6_k"
        keys = self.width // self.heads * self.kv_heads
        matrices = {
            "model.embed_tokens": (self.vocab_size, self.width, usual),
            "lm_head": (self.vocab_size, self.width, finer),
        }
        norms = ["model.norm"]
        for index in range(self.layers):
            layer = f"model.layers.{index}"
            varying = finer if index % 2 else usual
            matrices |= {
                f"{layer}.self_attn.q_proj": (self.width, self.width, usual),
                f"{layer}.self_attn.k_proj": (keys, self.width, usual),
                f"{layer}.self_attn.v_proj": (keys, self.width, varying),
                f"{layer}.self_attn.o_proj": (self.width, self.width, usual),
                f"{layer}.mlp.gate_proj": (self.inner, self.width, usual),
                f"{layer}.mlp.up_proj": (self.inner, self.width, usual),
                f"{layer}.mlp.down_proj": (self.width, self.inner, varying),
            }
            norms += f"{layer}.input_layernorm", f"{layer}.post_attention_layernorm"

        tensors = dict.fromkeys(norms, float_tensor(np.ones(self.width, np.float32)))
        for index, (module, (outputs, inputs, form)) in enumerate(matrices.items()):
            seed = index % MATRICES_IN_A_LAYER  # layers share their draws, which are slow
            tensors[module] = random_matrix(outputs, inputs, form, seed)
        return Tensors({f"{module}.weight": tensor for module, tensor in tensors.items()})

    def on(self, device: Device[R, M, V]) -> Runner:
        config = family_config(llama.FAMILY, self.config())
        return Runner(erase_device_types(device), llama.FAMILY, config, self.tensors())


def reserved_caches(runner: Runner, lengths: Sequence[int]) -> list[KvCache]:
    """Caches that can share a pass, each with room for so many tokens."""
    pool = PagePool(POOL_BYTES)
    groups = list(zip(runner.cache_kinds, runner.create_stores(), strict=True))
    caches = [KvCache(pool, groups, (), runner.info.step_tokens) for _ in lengths]
    for cache, length in zip(caches, lengths, strict=True):
        cache.reserve(0, length)
    return caches
