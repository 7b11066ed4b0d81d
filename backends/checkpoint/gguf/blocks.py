"""How GGUF lays out the bytes of each quantised block. Codes are unpacked, never widened."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from backends.checkpoint.quantisation.formats import QUANTS, Blocks

Bytes = NDArray[np.uint8]

_FLOAT16 = "<f2"
_K_HEAD = [("scale", _FLOAT16), ("offset", _FLOAT16), ("multipliers", "u1", 12)]
_RECORDS: dict[str, list[Any]] = {
    "q4_0": [("scale", _FLOAT16), ("low", "u1", 16)],
    "q5_0": [("scale", _FLOAT16), ("high", "u1", 4), ("low", "u1", 16)],
    "q8_0": [("scale", _FLOAT16), ("low", "u1", 32)],
    "q4_k": [*_K_HEAD, ("low", "u1", 128)],
    "q5_k": [*_K_HEAD, ("high", "u1", 32), ("low", "u1", 128)],
    "q6_k": [
        ("low", "u1", 128),
        ("high", "u1", 64),
        ("multipliers", "i1", 16),
        ("scale", _FLOAT16),
    ],
}
# Bytes come in runs. The lowest bits of a run's bytes are its first codes, and so on upwards.
_LOW_RUN = {"q4_0": 16, "q5_0": 16, "q4_k": 32, "q5_k": 32, "q6_k": 64}


def unpack(name: str, raw: Bytes) -> Blocks:
    """`raw` is [rows, bytes]."""
    quant = QUANTS[name]
    record = raw.view(np.dtype(_RECORDS[name]))
    if name == "q8_0":
        return Blocks(quant, record["low"] ^ 0x80, record["scale"])

    codes = _unpack_bits(record["low"], 4, _LOW_RUN[name])
    if name == "q5_0":
        codes |= np.unpackbits(record["high"], axis=-1, bitorder="little") * 16
    elif quant.bits > 4:
        codes |= _unpack_bits(record["high"], quant.bits - 4, run=32) * 16

    if quant.has_offsets:
        scale_multipliers, offset_multipliers = _six_bit_multipliers(record["multipliers"])
        return Blocks(
            quant, codes, record["scale"], scale_multipliers, record["offset"], offset_multipliers
        )
    multipliers = record["multipliers"] if quant.has_multipliers else None
    return Blocks(quant, codes, record["scale"], multipliers)


def _unpack_bits(packed: Bytes, bits: int, run: int) -> Bytes:
    runs = np.ascontiguousarray(packed).reshape(-1, run)
    parts = [(runs >> shift) & (2**bits - 1) for shift in range(0, 8, bits)]
    return np.stack(parts, 1).reshape(*packed.shape[:2], -1)


def _six_bit_multipliers(packed: Bytes) -> tuple[NDArray[np.int8], NDArray[np.int8]]:
    """Eight scale and eight offset multipliers, from 12 bytes.

    Of each eight, the first four are the low six bits of a byte. The last four take a nibble of
    the shared bytes, and the top two bits of the first four's bytes.
    """

    def unpack_eight(own: Bytes, nibbles: NDArray[Any]) -> NDArray[np.int8]:
        first_four = own & 63
        last_four = (own >> 6) * 16 + nibbles
        return np.concatenate([first_four, last_four], -1).astype(np.int8)

    shared = packed[..., 8:]
    for_scales = unpack_eight(packed[..., :4], shared & 15)
    for_offsets = unpack_eight(packed[..., 4:8], shared >> 4)
    return for_scales, for_offsets
