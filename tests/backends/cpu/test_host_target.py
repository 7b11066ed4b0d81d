"""Which target a machine gets, from what its system and LLVM say."""

import pytest
from llvmlite import binding as llvm

from backends.cpu import object_code
from backends.cpu.target import Target

LINUX_ARM = "aarch64-unknown-linux-gnu"
# AT_HWCAP of these processors.
CORTEX_A53 = 0x8FB
NEOVERSE_N1 = 0x119FFB
HWCAP_ASIMDDP = 0x100000
NAMES = ["generic", "cortex-a53", "neoverse-n1", "neoverse-v2", "apple-m1"]

# LLVM picks a later instruction for each of these functions, if it is allowed to.
PROBE = """
define i32 @dot_product(<16 x i8> %a, <16 x i8> %b) {
  %wide_a = sext <16 x i8> %a to <16 x i32>
  %wide_b = sext <16 x i8> %b to <16 x i32>
  %products = mul <16 x i32> %wide_a, %wide_b
  %sum = call i32 @llvm.vector.reduce.add.v16i32(<16 x i32> %products)
  ret i32 %sum
}
define i64 @increment(ptr %counter) {
  %old = atomicrmw add ptr %counter, i64 1 acq_rel
  ret i64 %old
}
define i64 @acquire(ptr %counter) {
  %value = load atomic i64, ptr %counter acquire, align 8
  ret i64 %value
}
"""
LATER_INSTRUCTIONS = {"sdot", "ldaddal", "ldapr"}


@pytest.fixture
def host(monkeypatch):
    """A function from what a machine says of itself to its target."""

    def target(triple, name, *, hwcap=0, llvm_features=None):
        def list_features():
            if llvm_features is None:
                raise RuntimeError("failed to get host cpu features")
            return llvm.FeatureMap(llvm_features)

        monkeypatch.setattr(llvm, "get_process_triple", lambda: triple)
        monkeypatch.setattr(llvm, "get_host_cpu_name", lambda: name)
        monkeypatch.setattr(llvm, "get_host_cpu_features", list_features)
        monkeypatch.setattr("backends.cpu.target._read_hwcap", lambda: hwcap)
        return Target.host()

    return target


def later_instructions(target):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    try:
        arm = llvm.Target.from_triple(LINUX_ARM)
    except RuntimeError:
        pytest.skip("this LLVM has no Arm target")
    machine = arm.create_target_machine(target.cpu, target.features)
    return LATER_INSTRUCTIONS & set(machine.emit_assembly(llvm.parse_assembly(PROBE)).split())


@pytest.mark.parametrize("llvm_features", [None, {"neon": True, "lse": True}])
@pytest.mark.parametrize("name", NAMES)
def test_linux_on_arm_gets_the_neon_tile_if_it_reports_the_dot_product(host, name, llvm_features):
    target = host(LINUX_ARM, name, hwcap=NEOVERSE_N1, llvm_features=llvm_features)
    assert target.byte_products == "neon"
    assert later_instructions(target) == {"sdot", "ldaddal"}


@pytest.mark.parametrize("name", NAMES)
def test_a_name_brings_no_instruction_that_linux_does_not_report(host, name):
    target = host(LINUX_ARM, name, hwcap=CORTEX_A53)
    assert target.byte_products == "portable"
    assert later_instructions(target) == set()


def test_the_probe_sees_the_instructions_that_a_name_implies():
    assert later_instructions(Target("neoverse-n1", "")) == LATER_INSTRUCTIONS


def test_no_other_capability_stands_in_for_the_dot_product(host):
    target = host(LINUX_ARM, "neoverse-n1", hwcap=0xFFFFFFFF & ~HWCAP_ASIMDDP)
    assert target.byte_products == "portable"
    assert later_instructions(target) == {"ldaddal"}


@pytest.mark.parametrize("llvm_features", [None, {}])
@pytest.mark.parametrize("name", ["apple-m1", "generic"])
def test_every_arm_mac_gets_the_neon_tile(host, name, llvm_features):
    target = host("arm64-apple-darwin24.0.0", name, llvm_features=llvm_features)
    assert target == Target(name, "+dotprod")
    assert target.byte_products == "neon"


@pytest.mark.parametrize("triple", ["x86_64-unknown-linux-gnu", "x86_64-apple-darwin24.0.0"])
def test_x86_gets_just_what_llvm_reports(host, triple):
    features = {"avx2": True, "avx512f": False}
    target = host(triple, "haswell", hwcap=NEOVERSE_N1, llvm_features=features)
    assert target == Target("haswell", "+avx2,-avx512f")
    assert host(triple, "haswell") == Target("haswell", "")


def test_machines_that_share_a_cache_do_not_share_a_tile(host, monkeypatch, tmp_path):
    def build(module, cpu, features, failure):
        return Target(cpu, features).byte_products.encode()

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(object_code, "run_module", build)
    with_it = host(LINUX_ARM, "neoverse-n1", hwcap=NEOVERSE_N1)
    without = host(LINUX_ARM, "neoverse-n1", hwcap=NEOVERSE_N1 & ~HWCAP_ASIMDDP)
    assert object_code._object_code(with_it) == b"neon"
    assert object_code._object_code(without) == b"portable"
