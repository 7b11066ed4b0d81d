"""Compiles the kernels for a card that is not there, and prints what each one uses, as JSON.

It runs in a process of its own, since Triton chooses its interpreter when it is imported.
"""

import json
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, make_backend
from triton.runtime.jit import create_function_from_signature

from backends.checkpoint.quantisation.formats import QUANTS
from backends.ops.protocol import Heads, Routing
from backends.torch.kernels import cases
from backends.torch.kernels.checks import launches_of
from backends.torch.kernels.gpu import Gpu

REAL_SIZES = [
    cases.norm_case(4096),
    cases.norm_case(8192),
    cases.layer_norm_case(4608),  # Qwen3-VL's merger
    cases.activation_case("silu", 2048, gated=True),
    cases.attention_case(Heads(8, 2, 64), rotary_dim=64),
    cases.attention_case(Heads(8, 1, 256), rotary_dim=64, norms=True),  # Qwen3.5
    cases.delta_rule_case(16, 32, 128, 128),
    cases.convolution_case(7, 2048, "identity", bias=False),  # LFM3
    cases.gate_case("sigmoid", 2048, gates=1),  # a shared expert's
    cases.product_case(["bfloat16"], 1, 2048),
    cases.experts_case(["bfloat16"] * 3, Routing(4, 4), 2880, 704, "gelu_tanh"),
    cases.experts_case(["bfloat16"] * 3, Routing(512, 10), 32, 32, biases=True),
]

# A packed format takes seconds for each card, so each card has its experts in only one.
EXPERT_FORMATS = {80: "q8_0", 89: "q4_k", 90: "q6_k", 120: "q4_0"}


def is_spared(launch, capability):
    arguments = launch.arguments
    if "pair_groups" not in arguments or arguments["BITS"] is None:
        return False
    quant = QUANTS[EXPERT_FORMATS[capability]]
    form = (arguments["BITS"], arguments["ZERO"], arguments["blocks"] is not None)
    return form != (quant.bits, quant.zero, quant.has_multipliers)


def source_of(launch, backend):
    """Specialised as the launch would be."""
    kernel = launch.kernel
    bind = create_function_from_signature(kernel.signature, kernel.params, backend)
    bound, specialisation, options = bind(**launch.arguments)
    packed = kernel._pack_args(backend, launch.arguments, bound, specialisation, options)
    options, signature, constants, attributes = packed
    return ASTSource(kernel, signature, constants, attributes), options


def describe(source, options, target):
    compiled = triton.compile(source, target, options.__dict__)
    with tempfile.NamedTemporaryFile() as cubin:
        cubin.write(compiled.asm["cubin"])
        cubin.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", cubin.name]
        usage = subprocess.check_output(command, text=True)
    used = {name: int(value) for name, value in re.findall(r"(REG|STACK|LOCAL):(\d+)", usage)}
    ptx = compiled.asm["ptx"]
    names = source.fn.arg_names
    return {
        "kernel": source.name,
        "constants": {names[at]: v for (at,), v in source.constants.items() if v is not None},
        "registers": used["REG"],
        "spilled": used["STACK"] + used["LOCAL"],
        "shared": compiled.metadata.shared,
        "atomics": len(re.findall(r"\b(atom|red)\.", ptx)),
        "mma": sorted(set(re.findall(r"\b(mma|wgmma)\.\S*?m\d+n\d+(k\d+)", ptx))),
        "k_widths": sorted(set(re.findall(r"kWidth = (\d+)", compiled.asm["ttgir"]))),
    }


def main(capability, dtype="bfloat16", prefix="", *skipped_formats):
    capability = int(capability)
    gpu = Gpu(torch.device("meta"), getattr(torch, dtype), "", capability)
    target = GPUTarget("cuda", capability, 32)
    backend = make_backend(target)
    sources = {}
    wanted = [case for case in cases.trial_cases() if case.table not in skipped_formats]
    for launch in launches_of([*wanted, *REAL_SIZES], gpu):
        source, options = source_of(launch, backend)
        if source.name.startswith(prefix) and not is_spared(launch, capability):
            sources[source.hash(), options.hash()] = source, options
    with ThreadPoolExecutor(2) as threads:
        print(json.dumps(list(threads.map(lambda s: describe(*s, target), sources.values()))))


if __name__ == "__main__":
    main(*sys.argv[1:])
