"""GPTQ. `qweight` is [words, outputs]: each output's codes are a stream of bits down a column."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from backends.checkpoint.quantisation.bits import Bytes, unpack_stream
from backends.checkpoint.quantisation.integer_weights import IntegerRows, integer_tensor
from backends.checkpoint.quantisation.parts import (
    FLOATS,
    WORDS,
    Settings,
    group_indices,
    modules_with,
    pop_group_index,
    pop_matrix,
    row_slices,
    whole,
)
from backends.checkpoint.tensors import Tensor
from backends.protocol import LoadError

BITS = (2, 4, 8)
# The first form stores each zero point less one.
ZERO_BIAS_OF_FORM = {"gptq": 1, "gptq_v2": 0}


def unsupported_gptq(settings: Settings) -> str | None:
    if _form(settings) not in ZERO_BIAS_OF_FORM:
        return f"GPTQ in its {_form(settings)} form"
    if settings.get("rotation"):  # the activations must be rotated too, and no tensor shows it
        return "GPTQ with a rotation"
    bits = settings.get("bits", 4)
    return None if bits in BITS else f"{bits}-bit GPTQ"


def decode_gptq(tensors: dict[str, Tensor], settings: Settings) -> None:
    for module in modules_with(tensors, ".qweight"):
        tensors[f"{module}.weight"] = _matrix(tensors, module, settings)


def _form(settings: Settings) -> str:
    if settings.get("is_marlin_format"):
        return "marlin"
    return str(settings.get("checkpoint_format") or settings.get("format") or "gptq").lower()


def _matrix(tensors: dict[str, Tensor], module: str, settings: Settings) -> Tensor:
    """The shapes give the bits, since `dynamic` may set a module's own."""
    codes = pop_matrix(tensors, f"{module}.qweight", WORDS, dimensions=2)
    scales = pop_matrix(tensors, f"{module}.scales", FLOATS, dimensions=2)
    zeros = pop_matrix(tensors, f"{module}.qzeros", WORDS, dimensions=2)
    groups, outputs = scales.shape
    bits, leftover = divmod(32 * zeros.shape[1], outputs)
    if leftover or bits not in BITS or (zeros.shape[0], codes.shape[1]) != scales.shape:
        raise LoadError(
            f"{module} has codes of {codes.shape}, zero points of {zeros.shape} and scales of "
            f"{scales.shape}, which are not those of GPTQ with 2, 4 or 8 bits"
        )
    inputs = 32 * codes.shape[0] // bits
    overrides = (settings.get("dynamic") or {}).values()
    symmetric = settings.get("sym") is True and not any("sym" in each for each in overrides)

    def read() -> Iterator[IntegerRows]:
        all_codes = whole(codes)
        all_scales = scales.floats().T
        all_zeros = _zero_points(zeros, bits, ZERO_BIAS_OF_FORM[_form(settings)])
        if symmetric and (all_zeros != 2 ** (bits - 1)).any():
            raise LoadError(
                f"the config says that {module} is symmetric, but its zero points are not "
                f"{2 ** (bits - 1)}; is its checkpoint_format really {_form(settings)}?"
            )
        for rows in row_slices(outputs, inputs):
            packed = np.ascontiguousarray(all_codes[:, rows].T).view(np.uint8)
            yield IntegerRows(packed, all_scales[rows], None if symmetric else all_zeros[rows])

    group_of_input: NDArray[np.integer]
    if f"{module}.g_idx" in tensors:
        group_of_input = pop_group_index(tensors, f"{module}.g_idx", inputs, groups)
    else:
        group_of_input = group_indices(module, inputs, groups, [settings.get("group_size", 128)])
    return integer_tensor(outputs, bits, group_of_input, read, symmetric=symmetric)


def _zero_points(zeros: Tensor, bits: int, bias: int) -> Bytes:
    """[outputs, groups]"""
    stored = unpack_stream(whole(zeros).view(np.uint8), bits).T
    return (stored + np.uint8(bias)) & np.uint8(2**bits - 1)
