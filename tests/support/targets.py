"""Lesser processors, whose kernels can run on a better one."""

import pytest

from backends.cpu.target import Target

AVX2 = "+avx,+avx2,+fma,+f16c"
TARGETS = {
    "avx512": Target("skylake-avx512", f"{AVX2},+avx512f,+avx512bw,+avx512dq,+avx512vl"),
    "avx2": Target("haswell", AVX2),
    "avx-vnni": Target("haswell", f"{AVX2},+avxvnni"),
    "portable": Target("generic", ""),
}


def target_named(name):
    host = Target.host()
    target = TARGETS.get(name, host)
    if not all(host.has(f[1:]) for f in target.features.split(",") if f.startswith("+")):
        pytest.skip(f"this processor cannot run {name}")
    return target
