"""Gated DeltaNet, the linear attention of Qwen3.5."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from backends.cache.kinds import MAX_TENTATIVE
from backends.checkpoint.config import Config
from backends.models.weights import Weights
from backends.ops.protocol import Convolution, DeltaRule, Matrix, Ops, RmsNorm, Rows


@dataclass(frozen=True)
class GatedDeltaNet:
    projection: Matrix  # to q, k and v, then z, then b and a
    convolution: Convolution
    rule: DeltaRule
    norm: RmsNorm
    output: Matrix

    def __call__(self, ops: Ops, x: Rows, residual: Rows | None = None) -> Rows:
        rule = self.rule
        z_start = self.convolution.history.shape[1]
        z_stop = z_start + rule.value_heads * rule.value_dim
        x = ops.linear(x, self.projection)
        qkv = ops.convolve(ops.columns(x, 0, z_start), self.convolution)
        ba = ops.columns(x, z_stop, z_stop + 2 * rule.value_heads)
        mixed = ops.rms_norm(ops.delta_rule(qkv, ba, rule), self.norm)
        gated = ops.gate(mixed, ops.columns(x, z_start, z_stop), "silu")
        return ops.linear(gated, self.output, residual=residual)


def load_gated_delta_net(config: Config, weights: Weights, module: str) -> GatedDeltaNet:
    width = config["hidden_size"]
    heads = config["linear_num_value_heads"]
    values = heads * config["linear_value_head_dim"]
    channels = 2 * config["linear_num_key_heads"] * config["linear_key_head_dim"] + values

    qkvz = {f"{module}.in_proj_qkv": channels, f"{module}.in_proj_z": values}
    if weights.has(f"{module}.in_proj_qkv_z"):
        qkvz = {f"{module}.in_proj_qkv_z": channels + values}
    ba = {f"{module}.in_proj_b": heads, f"{module}.in_proj_a": heads}
    if weights.has(f"{module}.in_proj_b_a"):
        ba = {f"{module}.in_proj_b_a": 2 * heads}

    taps = config["linear_conv_kernel_dim"]
    norm_weight = weights.floats(f"{module}.norm", config["linear_value_head_dim"])
    return GatedDeltaNet(
        projection=weights.matrix(qkvz | ba, width),
        convolution=weights.convolution(f"{module}.conv1d", channels, taps, "silu"),
        rule=_rule(config, weights, module, channels),
        norm=weights.rms_norm(norm_weight, config["rms_norm_eps"]),
        output=weights.matrix({f"{module}.out_proj": width}, values),
    )


def _rule(config: Config, weights: Weights, module: str, channels: int) -> DeltaRule:
    heads = config["linear_num_value_heads"]
    key_dim = config["linear_key_head_dim"]
    value_dim = config["linear_value_head_dim"]
    return DeltaRule(
        key_heads=config["linear_num_key_heads"],
        value_heads=heads,
        key_dim=key_dim,
        value_dim=value_dim,
        tiled=config.get("linear_value_heads_tiled", False),
        decay_rates=weights.vector(_decay_rates(weights, module, heads), float32=True),
        time_bias=weights.vector(weights.array(f"{module}.dt_bias", heads), float32=True),
        state=weights.cache_layout.next_array(heads, key_dim, value_dim),
        journal=weights.cache_layout.next_array(MAX_TENTATIVE, channels + 2 * heads),
    )


def _decay_rates(weights: Weights, module: str, heads: int) -> NDArray[np.float32]:
    if f"{module}.A" in weights.tensors:  # llama.cpp has worked them out
        return weights.array(f"{module}.A", heads)
    # In float32, the last bit of NumPy's exp depends on the processor.
    logarithms = weights.array(f"{module}.A_log", heads).astype(np.float64)
    return -np.exp(logarithms).astype(np.float32)
