"""The processor that kernels are built for, and the sizes that follow from it."""

import ctypes
from dataclasses import dataclass
from typing import Literal

from llvmlite import binding as llvm

LANES = 16  # floats in the vectors of the row kernels, on every processor

# Linux's entry for the processor's capabilities, and the bit there for each of LLVM's Arm features.
_AT_HWCAP = 16
_ARM_HWCAP_BITS = {"lse": 8, "dotprod": 20}  # "atomics" and "asimddp" in /proc/cpuinfo


@dataclass(frozen=True)
class Target:
    cpu: str
    features: str  # LLVM's form: "+avx2,-avx512f,..."

    @classmethod
    def host(cls) -> "Target":
        triple = llvm.get_process_triple()
        is_arm = triple.startswith(("aarch64", "arm64"))
        if is_arm and "linux" in triple:
            return _linux_arm_target()
        features = _llvm_features()
        if is_arm and "apple" in triple:
            features.append("+dotprod")  # every Mac has it, whether or not LLVM knows the model
        return cls(llvm.get_host_cpu_name(), ",".join(features))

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
    def wide_tile_panels(self) -> int:
        """Panels of which six rows' sums fit in the registers."""
        return 2 if self.has("avx512bw") else 1

    @property
    def prefetch_bytes(self) -> int:
        """How far ahead a product fetches weights. These were fastest on Zen 3 and on Zen 5."""
        return 1536 if self.has("avx2") and not self.has("avx512bw") else 4096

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
        return "neon" if self.has("dotprod") else "portable"

    def machine(self) -> llvm.TargetMachine:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        target = llvm.Target.from_triple(llvm.get_process_triple())
        return target.create_target_machine(self.cpu, self.features, opt=3, jit=True)


def _llvm_features() -> list[str]:
    try:
        listed: str = llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot list them everywhere; the name then implies them
        return []
    return listed.split(",") if listed else []


def _linux_arm_target() -> Target:
    """Armv8.0, which has NEON, FMA and float16 conversion, plus what Linux says that we may use.

    LLVM's own list lacks the dot product. Its name for the processor is left out too: a name
    implies instructions that a hypervisor may hide, or that the machine's other cores may lack.
    """
    hwcap = _read_hwcap()
    features = ["+neon"]
    for name, bit in _ARM_HWCAP_BITS.items():
        sign = "+" if hwcap & (1 << bit) else "-"
        features.append(sign + name)
    return Target("generic", ",".join(features))


def _read_hwcap() -> int:
    getauxval = ctypes.CFUNCTYPE(ctypes.c_ulong, ctypes.c_ulong)(("getauxval", ctypes.CDLL(None)))
    return int(getauxval(_AT_HWCAP))


def is_x86() -> bool:
    return bool(llvm.get_process_triple().startswith("x86"))


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple
