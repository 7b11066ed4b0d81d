"""Run as a process: `build OUTPUT CPU FEATURES` compiles all kernels into one object file."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from llvmlite import binding as llvm

from backends.checkpoint.quantisation.formats import QUANTS
from backends.cpu.target import Target


def kernels(target: Target) -> Iterator[tuple[str, Any]]:
    from backends.cpu.kernels import (
        attention,
        blocked_linear,
        encoder_attention,
        experts,
        integer_tile,
        linear,
        quantise,
        recurrent,
        rows,
        top_logits,
        worker_loop,
    )
    from backends.cpu.kernels.float_tile import ITEM_BYTES, float_tile

    yield "run", worker_loop.run
    yield "rms_norm", rows.rms_norm
    yield "layer_norm", rows.layer_norm
    yield "activate", rows.activate
    yield "gate", rows.gate
    yield "add", rows.add
    yield "softcap", rows.softcap
    yield "clamp", rows.clamp
    yield "quantise", quantise.quantise
    yield "route", experts.route
    yield "sort_pairs", experts.sort_pairs
    yield "gather", experts.gather
    yield "quantise_pairs", experts.quantise_pairs
    yield "expert_linear", experts.expert_linear
    yield "combine", experts.combine
    yield "convolve", recurrent.convolve
    yield "store_ring", recurrent.store_ring
    yield "delta_rule", recurrent.delta_rule
    yield "top_logits", top_logits.top_logits
    yield "encoder_attention", encoder_attention.encoder_attention_kernel(target)
    yield "blocked_linear", blocked_linear.blocked_linear_kernel(target)
    for name in ITEM_BYTES:
        yield f"linear_{name}", linear.linear_kernel(target, float_tile(target, name))
    for name, quant in QUANTS.items():
        tile = integer_tile.integer_tile(target, quant)
        yield f"linear_{name}", linear.linear_kernel(target, tile)
    for name in ("float32", "float16") if target.converts_float16 else ("float32",):
        yield f"write_{name}", attention.write_kernel(target, name)
        yield f"attend_{name}", attention.attend_kernel(target, name)


def build(target: Target) -> bytes:
    # Numba reads these when it is first imported.
    os.environ.update(NUMBA_CPU_NAME=target.cpu, NUMBA_CPU_FEATURES=target.features)
    from numba import cfunc, types

    signature = types.void(*[types.int64] * 4)  # record, task, tasks, thread
    library = llvm.parse_assembly("")
    for name, kernel in kernels(target):
        compiled = cfunc(signature, error_model="numpy")(kernel)
        module = llvm.parse_assembly(compiled.inspect_llvm())
        for function in module.functions:
            if function.name == compiled.native_name:
                function.name = f"stateroom_{name}"
            elif not function.is_declaration:
                function.linkage = "internal"
        library.link_in(module)
    machine = target.machine()
    _drop_error_paths(library, machine)
    return bytes(machine.emit_object(library))


def _drop_error_paths(library: llvm.ModuleRef, machine: llvm.TargetMachine) -> None:
    """Numba's wrappers report exceptions through its runtime, which the server does not load."""
    passes = llvm.create_new_module_pass_manager()
    passes.add_ipsccp_pass()
    passes.add_simplify_cfg_pass()
    passes.add_global_dead_code_eliminate_pass()
    passes.run(library, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    needed = [f.name for f in library.functions if f.is_declaration]
    if outside := [name for name in needed if name.startswith(("Py", "numba", "NRT"))]:
        raise RuntimeError(f"a kernel can raise or allocate: it needs {outside}")


if __name__ == "__main__":
    Path(sys.argv[1]).write_bytes(build(Target(*sys.argv[2:])))
