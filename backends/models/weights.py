"""What a model is built from: tensors, put on a device, and a place in the cache for each layer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from backends.cache.kinds import MAX_TENTATIVE
from backends.checkpoint.rows import selected_rows, stacked_rows
from backends.checkpoint.tensors import Tensor, Tensors
from backends.models.cache_layout import CacheLayout, LayerGroup
from backends.ops.protocol import (
    Activation,
    Attention,
    Convolution,
    Device,
    Heads,
    LayerNorm,
    Matrix,
    RmsNorm,
    Vector,
)
from backends.ops.rope import Rope
from backends.protocol import LoadError

NAMED_IN_A_REFUSAL = 3  # tensors


@dataclass(frozen=True)
class Projection:
    """A matrix that is not on a device yet."""

    weight: Tensor
    bias: NDArray[np.float32] | None

    def rows(self, wanted: NDArray[np.bool_]) -> "Projection":
        bias = None if self.bias is None else self.bias[wanted]
        return Projection(selected_rows(self.weight, wanted), bias)

    def split(self, *counts: int) -> list["Projection"]:
        """Deals the rows out in runs of these lengths, round after round."""
        owners = np.resize(np.repeat(range(len(counts)), counts), self.weight.shape[0])
        return [self.rows(owners == index) for index in range(len(counts))]


class Weights:
    def __init__(self, device: Device, tensors: Tensors) -> None:
        self.tensors = tensors
        self.cache_layout = CacheLayout()
        self.long_rope_threshold: int | None = None
        self.rope_has_axes = False  # then a picture's rows lie on a grid of positions
        self._device = device
        self._unread = set(tensors)

    def has(self, module: str) -> bool:
        return f"{module}.weight" in self.tensors

    def skip(self, *modules: str) -> None:
        """For modules that a file may hold, though they change no result."""
        self._unread -= {f"{module}.{part}" for module in modules for part in ("weight", "bias")}

    def refuse_unread(self) -> None:
        if not self._unread:
            return
        names = sorted(self._unread)
        listed = ", ".join(names[:NAMED_IN_A_REFUSAL])
        if len(names) > NAMED_IN_A_REFUSAL:
            listed += f" and {len(names) - NAMED_IN_A_REFUSAL} more"
        raise LoadError(
            f"its family has no use for {listed}, and the replies may be wrong without. "
            "Check that the config belongs to these weights, or use another file of the model"
        )

    def projection(self, module: str, *shape: int) -> Projection:
        """A stack of matrices becomes one matrix."""
        weight = self._take(f"{module}.weight", *shape)
        bias = None
        if f"{module}.bias" in self.tensors:
            bias = self.array(f"{module}.bias", *shape[:-1]).ravel()
        return Projection(weight if len(shape) == 2 else stacked_rows([weight]), bias)

    def matrix(
        self, outputs: Mapping[str, int], inputs: int, *, has_outliers: bool = False
    ) -> Matrix:
        """Stacks the modules that `outputs` names, with their biases if they have any."""
        parts = [self.projection(module, count, inputs) for module, count in outputs.items()]
        if any(part.bias is not None for part in parts):
            for module, count in outputs.items():
                self._take(f"{module}.bias", count)
        return self.stack(parts, has_outliers=has_outliers)

    def stack(self, parts: Sequence[Projection], *, has_outliers: bool = False) -> Matrix:
        bias = None
        if any(part.bias is not None for part in parts):
            bias = np.concatenate([_bias_or_zeros(part) for part in parts])
        return self._device.matrix([p.weight for p in parts], bias, has_outliers=has_outliers)

    def array(self, name: str, *shape: int) -> NDArray[np.float32]:
        """Files differ in where they put axes of length 1, so those are not compared."""
        stored = self.tensors[name].shape if name in self.tensors else shape
        is_alike = [size for size in stored if size != 1] == [size for size in shape if size != 1]
        return self._take(name, *(stored if is_alike else shape)).floats().reshape(shape)

    def floats(self, module: str, *shape: int) -> NDArray[np.float32]:
        return self.array(f"{module}.weight", *shape)

    def vector(self, values: NDArray[np.float32], *, float32: bool = False) -> Vector:
        return self._device.vector(np.ascontiguousarray(values), float32=float32)

    def rms_norm(self, weight: NDArray[np.float32], epsilon: float) -> RmsNorm:
        return RmsNorm(self.vector(weight), epsilon)

    def layer_norm(self, module: str, width: int, epsilon: float) -> LayerNorm:
        weight = self.vector(self.floats(module, width))
        return LayerNorm(weight, self.vector(self.array(f"{module}.bias", width)), epsilon)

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
        if rope and rope.axes is not None:
            self.rope_has_axes = True
        group = LayerGroup(heads.kv_heads, heads.dim, window, cross=False)
        return Attention(
            heads,
            scale,
            self.cache_layout.next_layer(group),
            window=window,
            rope=rope,
            query_norm=query_norm,
            key_norm=key_norm,
            position_bias=position_bias,
        )

    def cross_attention(self, heads: Heads, scale: float) -> Attention:
        group = LayerGroup(heads.kv_heads, heads.dim, None, cross=True)
        return Attention(heads, scale, self.cache_layout.next_layer(group), causal=False)

    def convolution(
        self, module: str, width: int, taps: int, activation: Activation
    ) -> Convolution:
        weight = self.vector(self.floats(module, width, taps).T, float32=True)
        bias = None
        if f"{module}.bias" in self.tensors:
            bias = self.vector(self.array(f"{module}.bias", width), float32=True)
        history = self.cache_layout.next_array(MAX_TENTATIVE + taps - 1, width)
        return Convolution(taps, weight, bias, activation, history)

    def _take(self, name: str, *shape: int) -> Tensor:
        self._unread.discard(name)
        return self.tensors.take(name, *shape)


def _bias_or_zeros(part: Projection) -> NDArray[np.float32]:
    return np.zeros(part.weight.shape[0], np.float32) if part.bias is None else part.bias
