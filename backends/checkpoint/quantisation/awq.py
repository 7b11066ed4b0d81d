"""AWQ's GEMM form. `qweight` is [inputs, outputs / 8]: a word has the codes of eight outputs."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backends.checkpoint.quantisation.bits import Bytes, pack_stream
from backends.checkpoint.quantisation.integer_weights import IntegerRows, integer_tensor
from backends.checkpoint.quantisation.parts import (
    FLOATS,
    WORDS,
    Settings,
    group_indices,
    modules_with,
    pop_matrix,
    pop_part,
    row_slices,
    whole,
)
from backends.checkpoint.tensors import Tensor
from backends.protocol import LoadError

BITS = 4
OUTPUT_OF_NIBBLE = (0, 2, 4, 6, 1, 3, 5, 7)
PER_WORD = len(OUTPUT_OF_NIBBLE)


def unsupported_awq(settings: Settings) -> str | None:
    form = str(settings.get("version") or settings.get("format") or "gemm").lower()
    if settings.get("backend") == "llm-awq":
        form = "llm-awq"
    if form != "gemm":
        return f"AWQ in its {form} form"
    bits = settings.get("bits", BITS)
    return None if bits == BITS else f"{bits}-bit AWQ"


def decode_awq(tensors: dict[str, Tensor], settings: Settings) -> None:
    for module in modules_with(tensors, ".qweight"):
        tensors[f"{module}.weight"] = _matrix(tensors, module, settings.get("group_size", 128))


def _matrix(tensors: dict[str, Tensor], module: str, group_size: int) -> Tensor:
    codes = pop_matrix(tensors, f"{module}.qweight", WORDS, dimensions=2)
    scales = pop_matrix(tensors, f"{module}.scales", FLOATS, dimensions=2)
    inputs, words = codes.shape
    groups, outputs = scales.shape
    if outputs != words * PER_WORD or inputs % PER_WORD:
        raise LoadError(f"{module} has codes of {codes.shape}, but scales of {scales.shape}")
    zeros = None
    if f"{module}.qzeros" in tensors:
        zeros = pop_part(tensors, f"{module}.qzeros", WORDS, (groups, words))

    def read() -> Iterator[IntegerRows]:
        all_codes = whole(codes)
        all_scales = scales.floats().T
        all_zeros = _by_output(whole(zeros)) if zeros else None
        for rows in row_slices(outputs, inputs):
            own = all_codes[:, rows.start // PER_WORD : rows.stop // PER_WORD]
            own_zeros = None if all_zeros is None else all_zeros[rows]
            yield IntegerRows(pack_stream(_by_output(own), BITS), all_scales[rows], own_zeros)

    group_of_input = group_indices(module, inputs, groups, [group_size])
    return integer_tensor(outputs, BITS, group_of_input, read, symmetric=zeros is None)


def _by_output(words: NDArray[Any]) -> Bytes:
    """From [n, outputs / 8] to [outputs, n]."""
    columns = np.ascontiguousarray(words.T)
    codes = np.empty((len(columns), PER_WORD, len(words)), np.uint8)
    for nibble, output in enumerate(OUTPUT_OF_NIBBLE):
        codes[:, output] = (columns >> (BITS * nibble)) & 15
    return codes.reshape(-1, len(words))
