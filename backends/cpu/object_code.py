"""The kernels as machine code: built once for each processor and source, then read from disk."""

import logging
from importlib.metadata import version
from pathlib import Path

from llvmlite import binding as llvm

from backends.cpu.target import Target
from backends.system.disk_cache import cached, run_module
from backends.system.slow_steps import slow_step

log = logging.getLogger(__name__)

# A change to these, as to the kernels themselves, needs a new build.
_KERNEL_IMPORTS = (
    "arguments.py",
    "target.py",
    "quant_layout.py",
    "page_format.py",
    "../checkpoint/quantisation/formats.py",
    "../cache/kinds.py",
)


class ObjectCode:
    def __init__(self, target: Target) -> None:
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target.machine())
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(_object_code(target)))
        self._engine.finalize_object()

    def address(self, kernel: str) -> int:
        """Valid for as long as this object lives."""
        address: int = self._engine.get_function_address(f"stateroom_{kernel}")
        if not address:
            raise LookupError(f"there is no kernel {kernel}")
        return address


def _object_code(target: Target) -> bytes:
    here = Path(__file__).parent
    sources = [here / name for name in _KERNEL_IMPORTS]
    sources += sorted(here.glob("kernels/*.py"))
    toolchain = f"{llvm.get_process_triple()} {target} {version('numba')} {version('llvmlite')}"

    def build() -> bytes:
        log.info("Compiling the CPU kernels for this machine; later starts skip this")
        with slow_step("Compiling the CPU kernels"):
            return run_module(
                "backends.cpu.kernels.build",
                target.cpu,
                target.features,
                failure="the CPU kernels do not compile",
            )

    inputs = [toolchain.encode(), *(path.read_bytes() for path in sources)]
    return cached("kernels", inputs, build)
