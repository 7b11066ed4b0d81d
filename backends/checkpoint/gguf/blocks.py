"""How GGUF lays out the bytes of each quantised block. Codes are unpacked, never widened."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backends.checkpoint.quantisation.bits import Bytes, unpack_runs
from backends.checkpoint.quantisation.formats import QUANTS, Blocks, Quant

_FLOAT16 = "<f2"
_K_HEAD = [("scale", _FLOAT16), ("offset", _FLOAT16), ("multipliers", "u1", 12)]
_RECORDS: dict[str, list[Any]] = {
    "q4_0": [("scale", _FLOAT16), ("low", "u1", 16)],
    "q4_1": [("scale", _FLOAT16), ("offset", _FLOAT16), ("low", "u1", 16)],
    "q5_0": [("scale", _FLOAT16), ("high", "u1", 4), ("low", "u1", 16)],
    "q8_0": [("scale", _FLOAT16), ("low", "u1", 32)],
    "q2_k": [
        ("multipliers", "i1", 16),
        ("low", "u1", 64),
        ("scale", _FLOAT16),
        ("offset", _FLOAT16),
    ],
    "q3_k": [
        ("high", "u1", 32),
        ("low", "u1", 64),
        ("multiplier_lows", "u1", 8),
        ("multiplier_highs", "u1", 4),
        ("scale", _FLOAT16),
    ],
    "q4_k": [*_K_HEAD, ("low", "u1", 128)],
    "q5_k": [*_K_HEAD, ("high", "u1", 32), ("low", "u1", 128)],
    "q6_k": [
        ("low", "u1", 128),
        ("high", "u1", 64),
        ("multipliers", "i1", 16),
        ("scale", _FLOAT16),
    ],
    "iq4_nl": [("scale", _FLOAT16), ("low", "u1", 16)],
    "iq4_xs": [
        ("scale", _FLOAT16),
        ("multiplier_highs", "u1", 2),
        ("multiplier_lows", "u1", 4),
        ("low", "u1", 128),
    ],
    "mxfp4": [("scale", "u1"), ("low", "u1", 16)],
}
# Bytes come in runs. The lowest bits of a run's bytes are its first codes, and so on upwards.
_USUAL_LOW_RUN = 16
_LOW_RUNS = {"q2_k": 32, "q3_k": 32, "q4_k": 32, "q5_k": 32, "q6_k": 64}
_HIGH_RUN = 32


def block_bytes(name: str) -> int:
    return np.dtype(_RECORDS[name]).itemsize


def unpack(name: str, raw: Bytes) -> Blocks:
    """`raw` is [rows, bytes]."""
    quant = QUANTS[name]
    record = raw.view(np.dtype(_RECORDS[name]))
    blocks = Blocks(quant, _codes(quant, record), record["scale"])
    match name:
        case "q4_1":  # it is the one format that adds its offset
            return replace(blocks, offset=-record["offset"])
        case "q2_k":
            return replace(blocks, scale_multipliers=record["multipliers"], offset=record["offset"])
        case "q3_k":
            return replace(blocks, scale_multipliers=_signed_multipliers(record, 8, 4))
        case "iq4_xs":
            return replace(blocks, scale_multipliers=_signed_multipliers(record, 1, 1))
        case "q4_k" | "q5_k":
            for_scales, for_offsets = _six_bit_multipliers(record["multipliers"])
            blocks = replace(blocks, scale_multipliers=for_scales)
            return replace(blocks, offset=record["offset"], offset_multipliers=for_offsets)
        case "q6_k":
            return replace(blocks, scale_multipliers=record["multipliers"])
        case _:
            return blocks


def _codes(quant: Quant, record: NDArray[Any]) -> Bytes:
    if quant.bits == 8:
        signed: Bytes = record["low"]
        return signed ^ np.uint8(0x80)
    low_run = _LOW_RUNS.get(quant.name, _USUAL_LOW_RUN)
    codes = unpack_runs(record["low"], quant.low_bits, low_run)
    if quant.bits > quant.low_bits:
        high_run = 1 if quant.name == "q5_0" else _HIGH_RUN
        high = unpack_runs(record["high"], quant.bits - quant.low_bits, high_run)
        codes |= high * np.uint8(2**quant.low_bits)
    return codes


def _signed_multipliers(record: NDArray[Any], low_run: int, high_run: int) -> NDArray[np.int8]:
    """Six bits each, stored with 32 added."""
    lows = unpack_runs(record["multiplier_lows"], 4, low_run)
    highs = unpack_runs(record["multiplier_highs"], 2, high_run)
    return (highs * 16 + lows).astype(np.int8) - np.int8(32)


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
