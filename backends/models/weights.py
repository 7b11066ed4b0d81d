"""What a model is built from: tensors, put on a device, and a place in the cache for each layer."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from backends.checkpoint.tensors import Tensors
from backends.ops.protocol import Attention, CacheLayer, Device, Heads, Matrix, RmsNorm, Vector
from backends.ops.rope import Rope


@dataclass(frozen=True)
class LayerGroup:
    """Attention layers that agree in all of this share their pages."""

    key_heads: int
    dim: int
    window: int | None
    cross: bool


class Weights:
    def __init__(self, device: Device, tensors: Tensors) -> None:
        self.tensors = tensors
        self.layer_counts: Counter[LayerGroup] = Counter()
        self.long_rope_threshold: int | None = None
        self._device = device

    def has(self, module: str) -> bool:
        return f"{module}.weight" in self.tensors

    def matrix(
        self, outputs: Mapping[str, int], inputs: int, *, has_outliers: bool = False
    ) -> Matrix:
        """Stacks the modules that `outputs` names, with their biases if they have any."""
        take = self.tensors.take
        parts = [take(f"{module}.weight", count, inputs) for module, count in outputs.items()]
        bias = None
        if any(f"{module}.bias" in self.tensors for module in outputs):
            biases = [take(f"{module}.bias", count).floats() for module, count in outputs.items()]
            bias = np.concatenate(biases)
        return self._device.matrix(parts, bias, has_outliers=has_outliers)

    def floats(self, module: str, *shape: int) -> NDArray[np.float32]:
        return self.tensors.take(f"{module}.weight", *shape).floats()

    def vector(self, values: NDArray[np.float32]) -> Vector:
        return self._device.vector(values)

    def rms_norm(self, weight: NDArray[np.float32], epsilon: float) -> RmsNorm:
        return RmsNorm(self.vector(weight), epsilon)

    def causal_attention(
        self,
        heads: Heads,
        scale: float,
        *,
        window: int | None = None,
        rope: Rope | None = None,
        query_norm: RmsNorm | None = None,
        key_norm: RmsNorm | None = None,
        position_bias: Vector | None = None,
    ) -> Attention:
        if rope and rope.long_threshold:
            self.long_rope_threshold = rope.long_threshold
        return Attention(
            heads,
            scale,
            self._next_layer(LayerGroup(heads.kv_heads, heads.dim, window, cross=False)),
            window=window,
            rope=rope,
            query_norm=query_norm,
            key_norm=key_norm,
            position_bias=position_bias,
        )

    def cross_attention(self, heads: Heads, scale: float) -> Attention:
        layer = self._next_layer(LayerGroup(heads.kv_heads, heads.dim, None, cross=True))
        return Attention(heads, scale, layer, causal=False)

    def _next_layer(self, group: LayerGroup) -> CacheLayer:
        index = self.layer_counts[group]
        self.layer_counts[group] += 1
        return CacheLayer(list(self.layer_counts).index(group), index)
