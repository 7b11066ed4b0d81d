"""The mixture of experts that the kernels are counted on: Qwen3-30B-A3B, with random weights."""

from dataclasses import dataclass
from math import prod

import numpy as np

from backends.checkpoint.config import Config
from backends.checkpoint.random_tensors import float_tensor, random_matrix
from backends.checkpoint.tensors import Tensor, Tensors
from backends.models import qwen3_moe
from backends.models.registry import family_config
from backends.models.runner import Runner
from backends.ops.protocol import Device, M, R, V, erase_device_types
from bench.llama_8b import STORED_BITS

WIDTH = 2048
INNER = 768
EXPERTS = 128
TOP_K = 8
HEADS = 32
KV_HEADS = 4
HEAD_DIM = 128
VOCABULARY = 151_936


@dataclass(frozen=True)
class RandomQwen3Moe:
    form: str = "q4_k"  # of all matrices but the routers
    layers: int = 48

    def on(self, device: Device[R, M, V]) -> Runner:
        config = family_config(qwen3_moe.FAMILY, self._config())
        return Runner(erase_device_types(device), qwen3_moe.FAMILY, config, self._tensors())

    def weight_bytes(self) -> int:
        """In a file, of the weights that one token uses."""
        total = 0.0
        for name, tensor in self._tensors().items():
            if len(tensor.shape) > 1 and "embed_tokens" not in name:
                share = TOP_K / EXPERTS if ".experts." in name else 1
                total += share * prod(tensor.shape) * STORED_BITS[tensor.format] / 8
        return int(total)

    def _config(self) -> Config:
        return {
            "model_type": "qwen3_moe",
            "num_hidden_layers": self.layers,
            "hidden_size": WIDTH,
            "moe_intermediate_size": INNER,
            "num_experts": EXPERTS,
            "num_experts_per_tok": TOP_K,
            "norm_topk_prob": True,
            "num_attention_heads": HEADS,
            "num_key_value_heads": KV_HEADS,
            "head_dim": HEAD_DIM,
            "vocab_size": VOCABULARY,
        }

    def _tensors(self) -> Tensors:
        layer = {
            "input_layernorm": _ones(WIDTH),
            "self_attn.q_proj": random_matrix(HEADS * HEAD_DIM, WIDTH, self.form),
            "self_attn.k_proj": random_matrix(KV_HEADS * HEAD_DIM, WIDTH, self.form),
            "self_attn.v_proj": random_matrix(KV_HEADS * HEAD_DIM, WIDTH, self.form),
            "self_attn.q_norm": _ones(HEAD_DIM),
            "self_attn.k_norm": _ones(HEAD_DIM),
            "self_attn.o_proj": random_matrix(WIDTH, HEADS * HEAD_DIM, self.form),
            "post_attention_layernorm": _ones(WIDTH),
            "mlp.gate": random_matrix(EXPERTS, WIDTH, "bfloat16"),
            "mlp.experts.gate_proj": self._experts(INNER, WIDTH),
            "mlp.experts.up_proj": self._experts(INNER, WIDTH),
            "mlp.experts.down_proj": self._experts(WIDTH, INNER),
        }
        tensors = {
            "model.embed_tokens": random_matrix(VOCABULARY, WIDTH, self.form),
            "model.norm": _ones(WIDTH),
            "lm_head": random_matrix(VOCABULARY, WIDTH, self.form),
        }
        for index in range(self.layers):
            tensors |= {f"model.layers.{index}.{name}": own for name, own in layer.items()}
        return Tensors({f"{module}.weight": tensor for module, tensor in tensors.items()})

    def _experts(self, outputs: int, inputs: int) -> Tensor:
        rows = random_matrix(EXPERTS * outputs, inputs, self.form)
        return Tensor((EXPERTS, outputs, inputs), rows.format, rows.chunks)


def _ones(width: int) -> Tensor:
    return float_tensor(np.ones(width, np.float32))
