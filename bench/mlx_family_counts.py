"""Counts the launches of one decode step for each newer family, beside those of mlx-lm's model.

    python -m bench.mlx_family_counts

Launches depend on a model's layers and not on its widths, so these models are narrow. Their weights
have 4 bits. `mlx_counts.py` says what counts as a launch.
"""

import importlib
import json
from typing import Any
from unittest.mock import patch

import mlx.core as mx
import numpy as np
from mlx import nn
from mlx.utils import tree_flatten, tree_map
from mlx_lm.models import cache, gated_delta

from backends.checkpoint.config import Config
from backends.checkpoint.random_tensors import float_tensor
from backends.checkpoint.tensors import Tensor, Tensors
from backends.mlx.kernels.launch import Kernels
from backends.models.registry import family_config, find_family
from backends.models.runner import Runner
from backends.models.tensor_names import standard_tensors
from backends.ops.protocol import erase_device_types
from bench.mlx_counts import (
    POSITIONS,
    ShapesOnlyDevice,
    decode_graph,
    graph_of,
    launches,
    one_launch,
)

LAYERS = 12
SIZES = {
    "vocab_size": 512,
    "hidden_size": 128,
    "intermediate_size": 256,
    "num_hidden_layers": LAYERS,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "max_position_embeddings": 4096,
    "rms_norm_eps": 1e-6,
    "rope_theta": 1e6,
    "tie_word_embeddings": False,
}
EXPERTS = {
    "num_experts": 128,
    "num_experts_per_tok": 8,
    "moe_intermediate_size": 64,
    "norm_topk_prob": True,
}
DELTA = {
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 32,
}
GEMMA4 = {
    "model_type": "gemma4_text",
    "layer_types": (["sliding_attention"] * 5 + ["full_attention"]) * (LAYERS // 6),
    "global_head_dim": 64,
    "vocab_size_per_layer_input": 512,
    "use_double_wide_mlp": False,
    "final_logit_softcapping": 30.0,
}
LFM2 = {
    "layer_types": ["conv", "conv", "full_attention", "conv"] * (LAYERS // 4),
    "norm_eps": 1e-5,
    "conv_bias": False,
    "conv_L_cache": 3,
    "tie_word_embeddings": True,
}
YARN = {"rope_type": "yarn", "factor": 32.0, "original_max_position_embeddings": 64}
MODELS: dict[str, Config] = {
    "qwen3-moe": {
        "model_type": "qwen3_moe",
        "decoder_sparse_step": 1,
        "mlp_only_layers": [],
        **EXPERTS,
    },
    "qwen3.5": {"model_type": "qwen3_5", **DELTA},
    "qwen3.5-moe": {
        "model_type": "qwen3_5_moe",
        "shared_expert_intermediate_size": 64,
        **DELTA,
        **EXPERTS,
    },
    "gemma4": {**GEMMA4, "hidden_size_per_layer_input": 64, "num_kv_shared_layers": LAYERS // 2},
    "gemma4-moe": {
        **GEMMA4,
        **EXPERTS,
        "hidden_size_per_layer_input": 0,
        "num_kv_shared_layers": 0,
        "enable_moe_block": True,
        "top_k_experts": 8,
    },
    "gpt-oss": {
        "model_type": "gpt_oss",
        "num_local_experts": 32,
        "num_experts_per_tok": 4,
        "rope_scaling": YARN,
    },
    "ministral3": {
        "model_type": "ministral3",
        "rope_parameters": {
            **YARN,
            "rope_theta": 1e6,
            "mscale": 1.0,
            "mscale_all_dim": 1.0,
            "llama_4_scaling_beta": 0.1,
        },
    },
    "lfm2": {
        "model_type": "lfm2",
        "block_dim": 128,
        "block_multiple_of": 256,
        "block_ffn_dim_multiplier": 1.0,
        "block_auto_adjust_ff_dim": False,
        **LFM2,
    },
    "lfm2-moe": {
        "model_type": "lfm2_moe",
        "use_expert_bias": True,
        "num_dense_layers": 2,
        **LFM2,
        **EXPERTS,
    },
}


def counts(name: str) -> dict[str, Any]:
    """Ours are for one stream and for eight."""
    stock = our_runner(name, None)
    with_kernels = our_runner(name, Kernels())

    def ours(runner: Runner, *, seeded: bool) -> list[int]:
        graphs = [decode_graph(runner, POSITIONS[:streams], seeded=seeded) for streams in (1, 8)]
        return list(map(launches, graphs))

    return {
        "mlx_lm": mlx_lm_launches(name),
        "kernels": ours(with_kernels, seeded=False),
        "kernels_seeded": ours(with_kernels, seeded=True),
        "stock": ours(stock, seeded=False),
    }


def our_runner(name: str, kernels: Kernels | None) -> Runner:
    """Its tensors have the names and shapes of mlx-lm's parameters."""
    config = {**SIZES, **MODELS[name]}
    family = find_family(config)
    assert family
    parameters = tree_flatten(_mlx_lm_model(name).parameters())
    tensors = Tensors({key: _tensor(key, array.shape) for key, array in parameters})
    config = family_config(family, config)
    device = erase_device_types(ShapesOnlyDevice("metal", "bfloat16", kernels))
    return Runner(device, family, config, standard_tensors(family, config, tensors))


def _tensor(name: str, shape: tuple[int, ...]) -> Tensor:
    if name.endswith(".weight") and len(shape) > 1 and shape[-1] > 1:
        return Tensor(shape, "q4_0", lambda: iter(()))  # the device reads only its shape
    return float_tensor(np.full(shape, 0.5, np.float32))


def _mlx_lm_model(name: str) -> Any:
    config = {**SIZES, **MODELS[name]}
    module = importlib.import_module(f"mlx_lm.models.{config['model_type']}")
    return module.Model(module.ModelArgs.from_dict(config))


def mlx_lm_launches(name: str) -> int:
    """The third step's, since the first ones also make the caches."""
    model = _mlx_lm_model(name)
    model.set_dtype(mx.bfloat16)
    nn.quantize(model, 64, 4)
    model.update(tree_map(_shape_only, model.parameters()))
    mx.eval(model.parameters())

    def steps(count: int) -> list[mx.array]:
        caches = cache.make_prompt_cache(model)
        token = mx.array([1])
        for _ in range(count):
            logits = model(token[None], cache=caches)[:, -1]
            token = mx.argmax(logits - mx.logsumexp(logits, keepdims=True), -1)
        return [token]

    with patch.object(gated_delta, "gated_delta_ops", _as_its_metal_kernel):
        return launches(graph_of(lambda: steps(3))) - launches(graph_of(lambda: steps(2)))


def _shape_only(array: mx.array) -> mx.array:
    return mx.broadcast_to(mx.ones((1,), array.dtype), array.shape)


def _as_its_metal_kernel(*arguments: Any) -> tuple[mx.array, mx.array]:
    """One launch. The state that it gives is left out, since that costs none."""
    queries, keys, values, decays, strengths, state, _ = arguments
    return one_launch("delta", values, queries, keys, decays, strengths, state), state


if __name__ == "__main__":
    for model_name in MODELS:
        print(model_name, json.dumps(counts(model_name)))
