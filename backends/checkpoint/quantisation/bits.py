"""Codes of a few bits, out of bytes and into them, along an array's last axis.

NumPy is slow at short axes, so these work on whole arrays of wide items.
"""

import numpy as np
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]


def unpack_runs(packed: Bytes, bits: int, run: int) -> Bytes:
    """The lowest `bits` of `run` bytes are the first codes, the next bits the next, and so on."""
    if bits == 1 and run == 1:
        return np.unpackbits(packed, axis=-1, bitorder="little")
    whole_run = np.dtype((np.void, run))
    source = packed.view(whole_run).ravel().view(np.uint8)
    planes = 8 // bits
    codes = np.empty((len(source) // run, planes), whole_run)
    for plane in range(planes):
        values = (source >> np.uint8(plane * bits)) & np.uint8(2**bits - 1)
        codes[:, plane] = values.view(whole_run)
    return codes.view(np.uint8).reshape(*packed.shape[:-1], -1)


def unpack_stream(packed: Bytes, bits: int) -> Bytes:
    """The bytes are one little-endian stream of bits, so `bits` of them hold eight codes."""
    packed = np.ascontiguousarray(packed)
    if bits == 8:
        return packed
    if bits == 4:
        pairs = packed.astype(np.uint16)
        pairs |= pairs << np.uint16(4)
        return (pairs & np.uint16(0x0F0F)).view(np.uint8)
    eights = np.zeros((*packed.shape[:-1], packed.shape[-1] // bits), np.uint64)
    _low_bytes(eights, bits)[...] = packed.view((np.void, bits))
    for codes in (4, 2, 1):  # the upper half of each lane's codes moves to the lane's middle
        mask = _in_each_lane(codes, bits)
        upper = (eights >> np.uint64(codes * bits)) & mask
        eights = (eights & mask) | (upper << np.uint64(8 * codes))
    return eights.view(np.uint8)


def pack_stream(codes: Bytes, bits: int) -> Bytes:
    """The inverse of `unpack_stream`."""
    codes = np.ascontiguousarray(codes)
    if bits == 8:
        return codes
    if bits == 4:
        pairs = codes.view(np.uint16)
        return (pairs | (pairs >> np.uint16(4))).astype(np.uint8)
    eights = codes.view(np.uint64)
    for count in (1, 2, 4):
        mask = _in_each_lane(count, bits)
        upper = (eights >> np.uint64(8 * count)) & mask
        eights = (eights & mask) | (upper << np.uint64(count * bits))
    return _low_bytes(eights, bits).copy().view(np.uint8)


def _in_each_lane(codes: int, bits: int) -> np.uint64:
    """A mask of that many codes, at the bottom of each lane of twice as many bytes."""
    low = 2 ** (codes * bits) - 1
    return np.uint64(sum(low << start for start in range(0, 64, 16 * codes)))


def _low_bytes(words: NDArray[np.uint64], count: int) -> NDArray[np.void]:
    return words.view([("low", np.void, count), ("high", np.void, 8 - count)])["low"]
