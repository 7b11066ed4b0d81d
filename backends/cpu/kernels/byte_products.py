"""Dot products of weight codes with 8-bit activations, four at a time in each 32-bit lane.

Every processor gets the same integers, by the way that suits its instructions.
"""

from functools import reduce

from llvmlite import ir

from backends.checkpoint.quantisation.formats import Quant
from backends.cpu.kernels.emit import I8, I16, I32, Emitter, filled
from backends.cpu.target import Target

INT16_MAX = 2**15 - 1
LARGEST_ACTIVATION = 127
_NEON_DOT = "aarch64.neon.sdot.v4i32.v16i8"


def wants_signed_codes(target: Target, quant: Quant) -> bool:
    """Only VNNI multiplies a full unsigned byte without overflow. Narrow codes fit either way."""
    return quant.zero == 128 and target.byte_products != "vnni"


class DotProducts:
    """The running sums of one row with half a panel."""

    def __init__(self, builder: Emitter, target: Target, quant: Quant, start: ir.Value) -> None:
        self._builder = builder
        self._way = target.byte_products
        self._signed = wants_signed_codes(target, quant)
        self._sums = start
        # AVX2 gives 16-bit sums of two products. Widening them takes as long as the products do,
        # so it waits for as many quads as cannot overflow.
        self._pairs: list[ir.Value] = []
        self._most_quads = INT16_MAX // (2 * LARGEST_ACTIVATION * _largest_code(quant))

    def add(self, codes: ir.Value, x: ir.Value) -> None:
        builder = self._builder
        lanes = self._sums.type.count
        codes = builder.bitcast(codes, ir.VectorType(I8, 4 * lanes))
        x = builder.bitcast(x, codes.type)
        match self._way:
            case "vnni":
                name = f"x86.avx512.vpdpbusd.{32 * lanes}"
                self._sums = builder.llvm(name, self._sums.type, self._sums, codes, x)
            case "avx2":
                self._pairs.append(_pair_products(builder, codes, x, self._signed))
                if len(self._pairs) == self._most_quads:
                    self._widen_pairs()
            case "neon":
                self._sums = _add_neon_products(builder, self._sums, codes, x)
            case "portable":
                self._sums = _add_portable_products(builder, self._sums, codes, x)

    def total(self) -> ir.Value:
        if self._pairs:
            self._widen_pairs()
        return self._sums

    def _widen_pairs(self) -> None:
        builder = self._builder
        kind = self._sums.type
        name = "x86.avx2.pmadd.wd" if kind.count == 8 else "x86.avx512.pmaddw.d.512"
        pairs = reduce(builder.add, self._pairs)
        self._sums = builder.add(self._sums, builder.llvm(name, kind, pairs, filled(pairs.type, 1)))
        self._pairs = []


def _largest_code(quant: Quant) -> int:
    """In magnitude, as AVX2's products see it."""
    if quant.zero == 128:  # they are signed
        return 128
    return max(quant.table) + quant.zero if quant.table else (1 << quant.bits) - 1


def _pair_products(builder: Emitter, codes: ir.Value, x: ir.Value, signed: bool) -> ir.Value:
    count = codes.type.count
    if signed:  # the sign moves to the activation, which is never -128
        negative = builder.icmp_signed("<", codes, filled(codes.type, 0))
        if count == 32:
            x = builder.llvm("x86.avx2.psign.b", x.type, x, codes)
        else:
            x = builder.select(negative, builder.sub(filled(x.type, 0), x), x)
        codes = builder.select(negative, builder.sub(filled(codes.type, 0), codes), codes)
    name = "x86.avx2.pmadd.ub.sw" if count == 32 else "x86.avx512.pmaddubs.w.512"
    return builder.llvm(name, ir.VectorType(I16, count // 2), codes, x)


def _add_portable_products(
    builder: Emitter, sums: ir.Value, codes: ir.Value, x: ir.Value
) -> ir.Value:
    wide = ir.VectorType(I16, codes.type.count)
    products = builder.mul(builder.sext(codes, wide), builder.sext(x, wide))
    for first in range(4):
        every_fourth = builder.pick_lanes(products, range(first, codes.type.count, 4))
        sums = builder.add(sums, builder.sext(every_fourth, sums.type))
    return sums


def _add_neon_products(builder: Emitter, sums: ir.Value, codes: ir.Value, x: ir.Value) -> ir.Value:
    """A NEON register holds four lanes, so eight take two steps."""
    halves = []
    for half in (0, 1):
        byte_lanes = range(16 * half, 16 * half + 16)
        half_sums = builder.pick_lanes(sums, range(4 * half, 4 * half + 4))
        half_codes = builder.pick_lanes(codes, byte_lanes)
        half_x = builder.pick_lanes(x, byte_lanes)
        halves.append(builder.llvm(_NEON_DOT, half_sums.type, half_sums, half_codes, half_x))
    return builder.shuffle_vector(*halves, ir.VectorType(I32, 8)(list(range(8))))
