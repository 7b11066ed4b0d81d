"""Run as a process: `build OUTPUT CPU FEATURES` compiles all kernels into one object file."""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from llvmlite import binding as llvm

from backends.cpu.target import Target
from backends.system.disk_cache import child_output
from backends.system.resources import available_memory, usable_cores

MOST_PROCESSES = 4
PROCESS_BYTES = 400 * 2**20


def build(target: Target) -> bytes:
    shares = _processes()

    def bitcode(share: int) -> bytes:
        arguments = [target.cpu, target.features, str(share), str(shares)]
        return child_output("backends.cpu.kernels.compile_share", arguments)

    library = llvm.parse_assembly("")
    with ThreadPoolExecutor(shares) as pool:
        for code in pool.map(bitcode, range(shares)):
            library.link_in(llvm.parse_bitcode(code))
    machine = target.machine()
    _drop_error_paths(library, machine)
    return bytes(machine.emit_object(library))


def _processes() -> int:
    """A container often has all of its host's cores, and little of its memory."""
    that_fit = available_memory() // PROCESS_BYTES
    return max(1, min(usable_cores(), that_fit, MOST_PROCESSES))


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
