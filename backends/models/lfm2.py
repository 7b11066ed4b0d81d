"""LFM2 and 2.5, dense or with experts: gated short convolutions between layers of attention."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from math import ceil
from typing import Any

import numpy as np

from backends.checkpoint.config import Config
from backends.checkpoint.tensors import Tensors
from backends.models.decoder import Block, Decoder
from backends.models.decoder_gguf import LAYER_NAMES, convert_decoder, per_layer
from backends.models.decoder_loader import DecoderLoader, has_supported_activation_and_rope
from backends.models.experts import are_aligned
from backends.models.family import Family, GgufFormat
from backends.models.weights import Weights
from backends.ops.protocol import Convolution, Matrix, Ops, Rows
from backends.protocol import LoadError

RENAMES = {
    r"\.embedding_norm\.": ".norm.",
    r"\.operator_norm\.": ".input_layernorm.",
    r"\.ffn_norm\.": ".post_attention_layernorm.",
    r"\.self_attn\.out_proj\.": ".self_attn.o_proj.",
    r"\.([qk])_layernorm\.": r".\1_norm.",
    r"\.feed_forward\.": ".mlp.",
    r"\.w1\.": ".gate_proj.",
    r"\.w2\.": ".down_proj.",
    r"\.w3\.": ".up_proj.",
}
GGUF_NAMES = LAYER_NAMES | {
    "shortconv.in_proj": "conv.in_proj",
    "shortconv.conv": "conv.conv",
    "shortconv.out_proj": "conv.out_proj",
    "exp_probs_b.bias": "mlp.expert_bias",
}
GGUF_SIGMOID_GATING = 2


@dataclass(frozen=True)
class ShortConvolution:
    projection: Matrix  # to the input's gate, the output's gate, and the input
    convolution: Convolution
    output: Matrix

    def __call__(self, ops: Ops, x: Rows, residual: Rows | None = None) -> Rows:
        width = self.convolution.history.shape[1]
        x = ops.linear(x, self.projection)
        before, after, x = (ops.columns(x, part * width, (part + 1) * width) for part in range(3))
        x = ops.convolve(ops.gate(x, before, "identity"), self.convolution)
        return ops.linear(ops.gate(x, after, "identity"), self.output, residual=residual)


def short_convolution(config: Config, weights: Weights, index: int) -> ShortConvolution:
    module = f"model.layers.{index}.conv"
    width = config["hidden_size"]
    taps = config["conv_L_cache"]
    return ShortConvolution(
        projection=weights.matrix({f"{module}.in_proj": 3 * width}, width),
        convolution=weights.convolution(f"{module}.conv", width, taps, "identity"),
        output=weights.matrix({f"{module}.out_proj": width}, width),
    )


def with_standard_keys(config: Config) -> Config:
    return {
        **config,
        "rms_norm_eps": config["norm_eps"],
        "tie_word_embeddings": config.get("tie_embedding", config["tie_word_embeddings"]),
    }


def build(config: Config, weights: Weights) -> Decoder:
    config = with_standard_keys(config)
    load = DecoderLoader(config, weights)
    rope = load.rope()
    layers = []
    for index in load.indices:
        mixer: Block
        if _attends(config, index):
            mixer = load.self_attention(index, rope, config.get("gguf_sliding_window"))
        else:
            mixer = short_convolution(config, weights, index)
        layers.append(load.pre_norm_layer(index, mixer, _mlp(config, weights, load, index)))
    return load.decoder(layers)


def _attends(config: Config, index: int) -> bool:
    if kinds := config.get("layer_types"):
        return bool(kinds[index] != "conv")
    return config.get("full_attn_idxs") is None or index in config["full_attn_idxs"]


def _mlp(config: Config, weights: Weights, load: DecoderLoader, index: int) -> Block:
    module = f"model.layers.{index}.mlp"
    if config["model_type"] != MOE_FAMILY.model_type:
        return load.gated_mlp(module, _inner_width(config))
    if index < config["num_dense_layers"]:
        return load.mlp(index)

    routing = replace(load.routing(), scores="sigmoid", normalise=config["norm_topk_prob"])
    if config["use_expert_bias"]:
        bias = weights.array(f"{module}.expert_bias", routing.experts)
        routing = replace(routing, selection_bias=weights.vector(bias, float32=True))
    if config["routed_scaling_factor"] != 1:
        scales = np.full(routing.experts, config["routed_scaling_factor"], np.float32)
        routing = replace(routing, scales=weights.vector(scales, float32=True))
    return load.sparse_mlp(index, routing)


def _inner_width(config: Config) -> int:
    width: int = config.get("block_ff_dim") or config["intermediate_size"]
    if not config["block_auto_adjust_ff_dim"]:
        return width
    width = int(2 * width / 3)
    if config["block_ffn_dim_multiplier"] is None:
        return width
    multiple: int = config["block_multiple_of"]
    return multiple * ceil(int(config["block_ffn_dim_multiplier"] * width) / multiple)


def supports_moe(config: Config) -> bool:
    aligned = are_aligned(config["hidden_size"], config["moe_intermediate_size"])
    return aligned and has_supported_activation_and_rope(config)


def convert_gguf(
    metadata: Config, tensors: Tensors, names: Mapping[str, str] = GGUF_NAMES
) -> tuple[dict[str, Any], Tensors]:
    """A layer without key heads is a convolution."""
    key_heads = per_layer(metadata, "attention.head_count_kv")
    config, tensors = convert_decoder(metadata, tensors, layer_names=names, uniform=False)
    config["layer_types"] = ["full_attention" if heads else "conv" for heads in key_heads]
    config["conv_L_cache"] = metadata["shortconv.l_cache"]
    config["gguf_sliding_window"] = config["sliding_window"]  # transformers' LFM2 has no window
    config["norm_eps"] = config["rms_norm_eps"]
    config["block_auto_adjust_ff_dim"] = False
    return config, tensors


def convert_moe_gguf(metadata: Config, tensors: Tensors) -> tuple[Config, Tensors]:
    if metadata["expert_gating_func"] != GGUF_SIGMOID_GATING:
        raise LoadError("its experts are not chosen by sigmoid scores, as LFM2's are")
    config, tensors = convert_gguf(metadata, tensors)
    config["num_dense_layers"] = metadata["leading_dense_block_count"]
    config["routed_scaling_factor"] = metadata.get("expert_weights_scale") or 1.0
    config["use_expert_bias"] = any(name.endswith(".expert_bias") for name in tensors)
    return config, tensors


_DEFAULTS = {
    "max_position_embeddings": 128_000,
    "rope_theta": 1_000_000.0,
    "norm_eps": 1e-5,
    "conv_L_cache": 3,
    "tie_word_embeddings": True,
}

FAMILY = Family(
    model_type="lfm2",
    build=build,
    supports=has_supported_activation_and_rope,
    defaults={
        **_DEFAULTS,
        "block_auto_adjust_ff_dim": True,
        "block_ffn_dim_multiplier": 1.0,
        "block_multiple_of": 256,
    },
    gguf=GgufFormat("lfm2", convert_gguf),
    renames=RENAMES,
)

MOE_FAMILY = Family(
    model_type="lfm2_moe",
    build=build,
    supports=supports_moe,
    defaults={
        **_DEFAULTS,
        "hidden_size": 2048,
        "moe_intermediate_size": 1792,
        "num_experts_per_tok": 4,
        "num_dense_layers": 2,
        "norm_topk_prob": True,
        "use_expert_bias": True,
        "routed_scaling_factor": 1.0,
    },
    gguf=GgufFormat("lfm2moe", convert_moe_gguf, has_experts=True),
    renames=RENAMES,
)
