import pytest
from llvmlite import binding as llvm

from backends.cpu.kernels import build
from backends.cpu.target import Target


@pytest.mark.parametrize(
    ("cores", "mebibytes", "processes"), [(32, 64_000, 4), (2, 64_000, 2), (32, 900, 2), (32, 0, 1)]
)
def test_no_more_compilers_start_than_the_memory_holds(monkeypatch, cores, mebibytes, processes):
    started = []
    empty = llvm.parse_assembly("").as_bitcode()

    def compile_share(_module, arguments):
        started.append(arguments[-2:])
        return empty

    monkeypatch.setattr(build, "child_output", compile_share)
    monkeypatch.setattr(build, "usable_cores", lambda: cores)
    monkeypatch.setattr(build, "available_memory", lambda: mebibytes * 2**20)
    build.build(Target.host())
    assert sorted(started) == [[str(share), str(processes)] for share in range(processes)]
