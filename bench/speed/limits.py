"""What this machine can do at best, with all usable cores."""

import ctypes
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
from llvmlite import binding as llvm
from llvmlite import ir

from backends.cpu.target import Target
from backends.system.resources import usable_cores

CHAINS = 12  # of instructions that do not wait for each other
LOOPS = 20_000_000


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


@numba.njit(nogil=True)
def _sum(words: np.ndarray) -> int:
    """Four streams at once keep more reads in flight than one."""
    quarter, total = len(words) // 4, 0
    a, b, c, d = (words[:quarter], words[quarter:], words[2 * quarter :], words[3 * quarter :])
    for i in range(quarter):
        total += a[i] + b[i] + c[i] + d[i]
    return total


class Memory:
    def __init__(self) -> None:
        self._words = np.arange(2**27)  # a gigabyte: far more than any cache
        self._parts = np.array_split(self._words, usable_cores())
        self.bytes_a_second()

    def bytes_a_second(self) -> float:
        with ThreadPoolExecutor(len(self._parts)) as pool:
            best = min(seconds(lambda: list(pool.map(_sum, self._parts))) for _ in range(3))
        return self._words.nbytes / best


def products_a_second() -> float:
    """8-bit products, in a loop of nothing but the processor's widest instruction for them."""
    target = Target.host()
    instruction, products = _product_instruction(target)
    llvm.initialize_native_asmparser()
    code = llvm.parse_assembly(str(_loop_of(instruction)))
    engine = llvm.create_mcjit_compiler(code, target.machine())
    loop = ctypes.CFUNCTYPE(None, ctypes.c_int64)(engine.get_function_address("loop"))
    cores = usable_cores()
    with ThreadPoolExecutor(cores) as pool:
        best = min(seconds(lambda: list(pool.map(loop, [LOOPS] * cores))) for _ in range(5))
    return cores * LOOPS * CHAINS * products / best


def _product_instruction(target: Target) -> tuple[str, int]:
    """Its text, with {} for the number of the result's register, and its products."""
    width, products = ("zmm", 64) if target.has("avx512bw") else ("ymm", 32)
    operands = f"%{width}14, %{width}15, %{width}{{}}"
    match target.byte_products:
        case "vnni":
            encoding = "" if target.has("avx512vnni") else "{{vex}} "
            return f"{encoding}vpdpbusd {operands}", products
        case "avx2":
            return f"vpmaddubsw {operands}", products
        case "neon":
            return "sdot v{}.4s, v14.16b, v15.16b", 16
        case _:
            raise RuntimeError("This processor has no instruction for 8-bit products.")


def _loop_of(instruction: str) -> ir.Module:
    module = ir.Module()
    count_type = ir.IntType(64)
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), [count_type]), "loop")
    entry, body, end = (function.append_basic_block() for _ in range(3))
    ir.IRBuilder(entry).branch(body)
    ir.IRBuilder(end).ret_void()

    builder = ir.IRBuilder(body)
    left = builder.phi(count_type)
    text = "\n".join(instruction.format(chain) for chain in range(CHAINS))
    register = "v" if instruction.startswith("sdot") else "xmm"
    clobbered = ",".join(f"~{{{register}{chain}}}" for chain in range(CHAINS))
    builder.asm(ir.FunctionType(ir.VoidType(), []), text, clobbered, [], side_effect=True)
    fewer = builder.sub(left, count_type(1))
    left.add_incoming(function.args[0], entry)
    left.add_incoming(fewer, body)
    builder.cbranch(builder.icmp_signed(">", fewer, count_type(0)), body, end)
    return module
