"""compressed-tensors' 8-bit floats, 8-bit integers, and integers packed into words."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from backends.checkpoint.quantisation.bits import unpack_stream
from backends.checkpoint.quantisation.fp8 import scale_fp8_weights
from backends.checkpoint.quantisation.integer_weights import IntegerRows, integer_tensor
from backends.checkpoint.quantisation.parts import (
    FLOATS,
    WORDS,
    Settings,
    byte_rows,
    drop_activation_scales,
    group_indices,
    modules_with,
    pop_group_index,
    pop_matrix,
    pop_part,
    whole,
)
from backends.checkpoint.tensors import Tensor
from backends.protocol import LoadError

PACKED_BITS = (2, 4, 8)
# Each format, with the type and the bits of its weights.
SUPPORTED = {
    ("float-quantized", "float", 8),
    ("naive-quantized", "float", 8),
    ("int-quantized", "int", 8),
    *(("pack-quantized", "int", bits) for bits in PACKED_BITS),
}


def unsupported_compressed(settings: Settings) -> str | None:
    if settings.get("transform_config"):
        return "compressed-tensors' rotations"
    if (settings.get("sparsity_config") or {}).get("format", "dense") != "dense":
        return "compressed-tensors' sparse storage"
    for scheme in _schemes(settings):
        weights = scheme["weights"]
        form = scheme.get("format") or settings.get("format")
        kind = weights.get("type", "int")
        bits = weights.get("num_bits", 8)
        if (form, kind, bits) not in SUPPORTED:
            return f"compressed-tensors' {form} form of {bits}-bit {kind}s"
        if form != "pack-quantized" and not weights.get("symmetric", True):
            return f"compressed-tensors' {form} form with zero points"
        if kind == "int" and weights.get("strategy") == "block":
            return "compressed-tensors' integers in blocks"
    return None


def decode_compressed(tensors: dict[str, Tensor], settings: Settings) -> None:
    all_weights = [scheme["weights"] for scheme in _schemes(settings)]
    group_sizes = [each["group_size"] for each in all_weights if each.get("group_size")]
    tiles = [each["block_structure"] for each in all_weights if each.get("block_structure")]
    scale_fp8_weights(tensors, tiles + [(1, size) for size in group_sizes])
    for module in modules_with(tensors, ".weight_scale"):
        tensors[f"{module}.weight"] = _integer_matrix(tensors, module, group_sizes)
    drop_activation_scales(tensors)


def _schemes(settings: Settings) -> list[Settings]:
    """Those that quantise weights."""
    schemes = (settings.get("config_groups") or {}).values()
    return [scheme for scheme in schemes if isinstance(scheme, dict) and scheme.get("weights")]


def _integer_matrix(tensors: dict[str, Tensor], module: str, group_sizes: Sequence[int]) -> Tensor:
    is_packed = f"{module}.weight_packed" in tensors
    if is_packed:
        codes = pop_matrix(tensors, f"{module}.weight_packed", WORDS, dimensions=2)
        outputs, inputs, bits = _unpacked_size(tensors, module, codes)
    else:
        codes = pop_matrix(tensors, f"{module}.weight", ("I8",), dimensions=2)
        outputs, inputs = codes.shape
        bits = 8
    scales = pop_part(tensors, f"{module}.weight_scale", FLOATS)
    is_per_tensor = scales.shape in ((), (1,))
    groups = 1 if is_per_tensor else scales.shape[-1]
    if not is_per_tensor and (scales.shape != (outputs, groups) or not groups):
        raise LoadError(
            f"{module} has {outputs} rows, which its scales of {scales.shape} do not fit"
        )
    zeros = None
    if is_packed and f"{module}.weight_zero_point" in tensors:  # packed along the outputs
        words = -(-outputs * bits // 32)
        zeros = pop_part(tensors, f"{module}.weight_zero_point", WORDS, (words, groups))

    def read() -> Iterator[IntegerRows]:
        all_scales = np.broadcast_to(scales.floats(), (outputs, groups))
        all_zeros = None
        if zeros:
            all_zeros = unpack_stream(np.ascontiguousarray(whole(zeros).T).view(np.uint8), bits).T
        for rows, raw in byte_rows(codes, inputs * bits // 8):
            packed = raw if is_packed else raw ^ np.uint8(0x80)
            own_zeros = None if all_zeros is None else all_zeros[rows]
            yield IntegerRows(packed, all_scales[rows], own_zeros)

    group_of_input: NDArray[np.integer]
    if f"{module}.weight_g_idx" in tensors:
        group_of_input = pop_group_index(tensors, f"{module}.weight_g_idx", inputs, groups)
    else:
        group_of_input = group_indices(module, inputs, groups, group_sizes)
    return integer_tensor(outputs, bits, group_of_input, read, symmetric=zeros is None)


def _unpacked_size(tensors: dict[str, Tensor], module: str, codes: Tensor) -> tuple[int, int, int]:
    """Outputs, inputs and bits."""
    shape = pop_part(tensors, f"{module}.weight_shape", ("I64", "I32"), (2,))
    outputs, inputs = whole(shape).ravel().tolist()
    for bits in PACKED_BITS:
        if codes.shape == (outputs, inputs * bits / 32):
            return outputs, inputs, bits
    raise LoadError(f"{module} has codes of {codes.shape}, for weights of {(outputs, inputs)}")
