"""Adds to each 32-bit lane the dot product of its four weight codes with four activations."""

from llvmlite import ir

from backends.cpu.kernels.emit import I8, I16, I32, Emitter, filled
from backends.cpu.target import Target


def wants_signed_codes(target: Target, bits: int) -> bool:
    """Only VNNI multiplies a full unsigned byte without overflow. Narrow codes fit either way."""
    return bits == 8 and target.byte_products != "vnni"


def add_products(
    e: Emitter, target: Target, sums: ir.Value, codes: ir.Value, x: ir.Value, signed: bool
) -> ir.Value:
    lanes = sums.type.count
    codes, x = (e.bitcast(value, ir.VectorType(I8, 4 * lanes)) for value in (codes, x))
    match target.byte_products:
        case "vnni":
            return e.llvm(f"x86.avx512.vpdpbusd.{32 * lanes}", sums.type, sums, codes, x)
        case "avx2":
            return e.add(sums, _by_pairs(e, codes, x, signed))
        case "neon":
            return _by_neon(e, sums, codes, x)
        case _:
            wide = ir.VectorType(I16, 4 * lanes)
            products = e.mul(e.sext(codes, wide), e.sext(x, wide))
            for first in range(4):
                every_fourth = e.pick_lanes(products, list(range(first, 4 * lanes, 4)))
                sums = e.add(sums, e.sext(every_fourth, sums.type))
            return sums


def _by_pairs(e: Emitter, codes: ir.Value, x: ir.Value, signed: bool) -> ir.Value:
    count = codes.type.count
    if signed:  # the sign moves to the activation, which is never -128
        negative = e.icmp_signed("<", codes, filled(codes.type, 0))
        if count == 32:
            x = e.llvm("x86.avx2.psign.b", x.type, x, codes)
        else:
            x = e.select(negative, e.sub(filled(x.type, 0), x), x)
        codes = e.select(negative, e.sub(filled(codes.type, 0), codes), codes)
    pairs_type, quads_type = ir.VectorType(I16, count // 2), ir.VectorType(I32, count // 4)
    if count == 32:
        names = "x86.avx2.pmadd.ub.sw", "x86.avx2.pmadd.wd"
    else:
        names = "x86.avx512.pmaddubs.w.512", "x86.avx512.pmaddw.d.512"
    pairs = e.llvm(names[0], pairs_type, codes, x)
    return e.llvm(names[1], quads_type, pairs, filled(pairs_type, 1))


def _by_neon(e: Emitter, sums: ir.Value, codes: ir.Value, x: ir.Value) -> ir.Value:
    """Its registers hold four lanes, so it takes two steps."""
    halves = []
    for half in (0, 1):
        held = e.pick_lanes(sums, list(range(4 * half, 4 * half + 4)))
        pair = (e.pick_lanes(v, list(range(16 * half, 16 * half + 16))) for v in (codes, x))
        halves.append(e.llvm("aarch64.neon.sdot.v4i32.v16i8", held.type, held, *pair))
    return e.shuffle_vector(*halves, ir.VectorType(I32, 8)(list(range(8))))
