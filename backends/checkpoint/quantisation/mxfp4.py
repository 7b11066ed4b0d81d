"""MXFP4 in safetensors: two codes to a byte, the earlier one below, and an exponent for each 32."""

from collections.abc import Iterator

from backends.checkpoint.quantisation.bits import unpack_stream
from backends.checkpoint.quantisation.formats import QUANTS, Blocks
from backends.checkpoint.quantisation.parts import (
    Settings,
    byte_rows,
    modules_with,
    pop_matrix,
    pop_part,
    whole,
)
from backends.checkpoint.tensors import Tensor

MXFP4 = QUANTS["mxfp4"]
BLOCK_BYTES = MXFP4.block // 2


def decode_mxfp4(tensors: dict[str, Tensor], settings: Settings) -> None:
    """gpt-oss's own form: NAME_blocks and NAME_scales become NAME.weight."""
    for name in modules_with(tensors, "_blocks"):
        scales = pop_matrix(tensors, f"{name}_scales", ("U8",))
        codes = pop_part(tensors, f"{name}_blocks", ("U8",), (*scales.shape, BLOCK_BYTES))
        tensors[f"{name}.weight"] = mxfp4_tensor(codes, scales)


def mxfp4_tensor(codes: Tensor, scales: Tensor) -> Tensor:
    *rows, blocks = scales.shape

    def chunks() -> Iterator[Blocks]:
        exponents = whole(scales)
        for indices, packed in byte_rows(codes, blocks * BLOCK_BYTES):
            unpacked = unpack_stream(packed, MXFP4.bits).reshape(-1, blocks, MXFP4.block)
            yield Blocks(MXFP4, unpacked, exponents[indices])

    return Tensor((*rows, blocks * MXFP4.block), MXFP4.name, chunks)
