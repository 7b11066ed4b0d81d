"""The processor that kernels are built for, and the sizes that follow from it."""

from dataclasses import dataclass
from typing import Literal

from llvmlite import binding as llvm

LANES = 16  # floats in the vectors of the row kernels, on every processor


@dataclass(frozen=True)
class Target:
    cpu: str
    features: str  # LLVM's form: "+avx2,-avx512f,..."

    @classmethod
    def host(cls) -> "Target":
        try:
            features = llvm.get_host_cpu_features().flatten()
        except RuntimeError:  # LLVM cannot list them everywhere; the name then implies them
            features = ""
        return cls(llvm.get_host_cpu_name(), features)

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")

    @property
    def panel(self) -> int:
        """Output columns that a tile computes together: two vectors' worth."""
        return 32 if self.has("avx512bw") else 16

    @property
    def tile_rows(self) -> int:
        """Rows of a panel whose sums fit in the registers."""
        return 8 if self.has("avx512bw") else 6

    @property
    def fuses_multiply_add(self) -> bool:
        return self.has("fma") or not is_x86()

    @property
    def converts_float16(self) -> bool:
        return self.has("f16c") or not is_x86()

    @property
    def byte_products(self) -> Literal["vnni", "avx2", "neon", "portable"]:
        """How 8-bit integers are multiplied. All ways give the same sums."""
        if self.has("avx512vnni" if self.has("avx512bw") else "avxvnni"):
            return "vnni"
        if self.has("avx2"):
            return "avx2"
        # On a Mac, LLVM lists no features, but every Apple processor has the instruction.
        return "neon" if self.has("dotprod") or self.cpu.startswith("apple") else "portable"

    def machine(self) -> llvm.TargetMachine:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        target = llvm.Target.from_triple(llvm.get_process_triple())
        return target.create_target_machine(self.cpu, self.features, opt=3, jit=True)


def is_x86() -> bool:
    return bool(llvm.get_process_triple().startswith("x86"))


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple
