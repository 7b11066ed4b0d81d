"""The kernels for lesser processors, run on this one."""

from ctypes import CFUNCTYPE, c_int64

import numpy as np
import pytest
from llvmlite import binding as llvm
from llvmlite import ir

from backends.checkpoint.checkpoint import Source
from backends.checkpoint.quantisation.formats import IQ4_TABLE, QUANTS
from backends.cpu.device import CpuDevice
from backends.cpu.kernels.byte_lookup import look_up
from backends.cpu.kernels.emit import I32, I64, VOID, Emitter
from backends.cpu.kernels.integer_tile import _Tile
from backends.cpu.kernels.wide_tile import Tile, emit_tile
from backends.cpu.target import Target
from backends.loader.families import build_runner
from backends.loader.open_checkpoint import open_checkpoint
from tests.support.contract import Feed, random_tokens
from tests.support.targets import TARGETS, target_named


def decoder(folder, threads, target=None):
    checkpoint = open_checkpoint(Source(str(folder)))
    device = CpuDevice(threads, target)
    return build_runner(checkpoint, device)


@pytest.mark.parametrize("family", ["llama", "llama3", "mistral", "gemma3"])
@pytest.mark.parametrize("name", TARGETS)
def test_every_target_is_right_and_batch_invariant(tiny, name, family):
    tokens, model = random_tokens(100), decoder(tiny(family), 2, target_named(name))
    whole = Feed(model, tokens).run()
    np.testing.assert_array_equal(Feed(model, tokens).run(1, 2, 3, 4, 5, 70, 15), whole)
    np.testing.assert_allclose(whole, Feed(decoder(tiny(family), 2), tokens).run(), atol=1e-4)


@pytest.mark.parametrize("threads", [2, 3, 16])
def test_the_thread_count_changes_no_bit(tiny, threads):
    tokens = random_tokens(100)
    one, many = (Feed(decoder(tiny("qwen3"), n), tokens).run(99, 1) for n in (1, threads))
    np.testing.assert_array_equal(many, one)


NEON = Target("generic", "+neon,+dotprod")


def neon_assembly(arguments, emit):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    try:
        arm = llvm.Target.from_triple("aarch64-unknown-linux-gnu")
    except RuntimeError:
        pytest.skip("this LLVM has no Arm target")
    module = ir.Module()
    function = ir.Function(module, ir.FunctionType(VOID, [I64] * arguments), "tile")
    emitter = Emitter(function.append_basic_block())
    emit(emitter, function.args)
    emitter.ret_void()
    machine = arm.create_target_machine(NEON.cpu, NEON.features)
    return machine.emit_assembly(llvm.parse_assembly(str(module)))


@pytest.mark.parametrize("name", QUANTS)
def test_the_neon_tile_compiles_to_dot_products(name):
    def emit(emitter, arguments):
        _Tile(emitter, NEON, QUANTS[name]).emit(*arguments[:5], arguments[5:])

    assembly = neon_assembly(9, emit)
    assert "sdot" in assembly
    assert "tbl" in assembly or not QUANTS[name].table


def test_the_wide_tile_compiles_to_neons_multiply_adds():
    fused = Target("generic", "+neon,+fma")  # an Arm host implies it, and an x86 one does not

    def emit(emitter, arguments):
        emit_tile(emitter, fused, Tile(*arguments), [fused.panel], streamed=True)

    assert "fmla" in neon_assembly(len(Tile._fields), emit)


def test_a_processor_with_only_ssse3_looks_codes_up_with_its_shuffle():
    if not Target.host().has("ssse3"):
        pytest.skip("this processor has no SSSE3")
    target = Target("core2", "+ssse3")
    module = ir.Module()
    function = ir.Function(module, ir.FunctionType(VOID, [I64]), "look_up")
    emitter = Emitter(function.append_basic_block())
    words = emitter.read(ir.VectorType(I32, 8), function.args[0])
    emitter.write(look_up(emitter, target, IQ4_TABLE, words), function.args[0])
    emitter.ret_void()
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(str(module)), target.machine())
    codes = np.random.default_rng(0).permutation(32).astype(np.int8) % 16
    values = codes.copy()
    CFUNCTYPE(None, c_int64)(engine.get_function_address("look_up"))(values.ctypes.data)
    np.testing.assert_array_equal(values, np.take(IQ4_TABLE, codes))
    assert "ssse3.pshuf" in str(module)
