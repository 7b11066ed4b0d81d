"""Adds to each 32-bit lane the dot product of its four weight codes with four activations."""

from llvmlite import ir

from backends.checkpoint.quantisation.formats import Quant
from backends.cpu.kernels.emit import I8, I16, I32, Emitter, filled
from backends.cpu.target import Target

_NEON_DOT = "aarch64.neon.sdot.v4i32.v16i8"


def wants_signed_codes(target: Target, quant: Quant) -> bool:
    """Only VNNI multiplies a full unsigned byte without overflow. Narrow codes fit either way."""
    return quant.zero == 128 and target.byte_products != "vnni"


def add_products(
    builder: Emitter, target: Target, sums: ir.Value, codes: ir.Value, x: ir.Value, signed: bool
) -> ir.Value:
    lanes = sums.type.count
    bytes_type = ir.VectorType(I8, 4 * lanes)
    codes = builder.bitcast(codes, bytes_type)
    x = builder.bitcast(x, bytes_type)
    match target.byte_products:
        case "vnni":
            return builder.llvm(f"x86.avx512.vpdpbusd.{32 * lanes}", sums.type, sums, codes, x)
        case "avx2":
            return builder.add(sums, _pmadd_products(builder, codes, x, signed))
        case "neon":
            return _add_neon_products(builder, sums, codes, x)
        case _:
            wide = ir.VectorType(I16, 4 * lanes)
            products = builder.mul(builder.sext(codes, wide), builder.sext(x, wide))
            for first in range(4):
                every_fourth = builder.pick_lanes(products, range(first, 4 * lanes, 4))
                sums = builder.add(sums, builder.sext(every_fourth, sums.type))
            return sums


def _pmadd_products(builder: Emitter, codes: ir.Value, x: ir.Value, signed: bool) -> ir.Value:
    count = codes.type.count
    if signed:  # the sign moves to the activation, which is never -128
        negative = builder.icmp_signed("<", codes, filled(codes.type, 0))
        if count == 32:
            x = builder.llvm("x86.avx2.psign.b", x.type, x, codes)
        else:
            x = builder.select(negative, builder.sub(filled(x.type, 0), x), x)
        codes = builder.select(negative, builder.sub(filled(codes.type, 0), codes), codes)
    if count == 32:
        multiply_bytes = "x86.avx2.pmadd.ub.sw"
        multiply_words = "x86.avx2.pmadd.wd"
    else:
        multiply_bytes = "x86.avx512.pmaddubs.w.512"
        multiply_words = "x86.avx512.pmaddw.d.512"
    pairs = builder.llvm(multiply_bytes, ir.VectorType(I16, count // 2), codes, x)
    return builder.llvm(
        multiply_words, ir.VectorType(I32, count // 4), pairs, filled(pairs.type, 1)
    )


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
