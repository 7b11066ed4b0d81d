"""Runs `mx.fast.metal_kernel` without Metal: MLX writes the kernel, and g++ compiles it.

MLX's Linux build cannot launch a kernel, but it does write the whole source when it exports a
graph. So the signature, the names and the call's arguments are checked by MLX itself.
"""

import ctypes
import functools
import hashlib
import re
import subprocess
from math import prod
from pathlib import Path

import mlx.core as mx
import numpy as np

MLX_METAL_KERNEL = mx.fast.metal_kernel
COMPILE = ["g++", "-std=c++20", "-O1", "-shared", "-fPIC", "-fno-gnu-unique", "-ffp-contract=off"]
BUFFER = re.compile(r"(const )?(?:device|constant) (\w+)\* (\w+) \[\[buffer\(\d+\)\]\]")
ATTRIBUTE = re.compile(r" \[\[(\w+)\]\](?=,|\))")
INSTANCE = re.compile(r"\ntemplate \[\[host_name.*decltype\((.*)\) .*;\n")


def metal_kernel_in(folder, old="", new=""):
    """A stand-in for `mx.fast.metal_kernel`, which can swap some text of a kernel for another."""

    def metal_kernel(name, input_names, output_names, source):
        kernel = MLX_METAL_KERNEL(name, input_names, output_names, source.replace(old, new))
        if mx.metal.is_available():
            return kernel
        return functools.partial(_launch, Path(folder), kernel, input_names, output_names)

    return metal_kernel


def _launch(folder, kernel, input_names, output_names, **call):
    mx.eval(call["inputs"])
    launch, buffer_names = _compiled(folder, _whole_source(kernel, call))
    buffers = {}
    for name, array in zip(input_names, call["inputs"], strict=True):
        buffers[name] = np.array(mx.contiguous(array).flatten().view(mx.uint8))
        buffers[f"{name}_shape"] = np.array(array.shape, np.int32)
    outputs = list(zip(output_names, call["output_shapes"], call["output_dtypes"], strict=True))
    for name, shape, dtype in outputs:
        buffers[name] = np.full(prod(shape) * dtype.size, 0xFF, np.uint8)  # NaN until it is written

    memory = np.array([(buffers[name].ctypes.data, buffers[name].nbytes) for name in buffer_names])
    sizes = np.array([call["grid"], call["threadgroup"]], np.uint32)
    if fault := launch(memory.ctypes, sizes.ctypes):
        raise RuntimeError(fault.decode())
    return [mx.array(buffers[name]).view(dtype).reshape(shape) for name, shape, dtype in outputs]


def _whole_source(kernel, call):
    records = []
    mx.export_function(records.append, lambda: kernel(**call))
    (launch,) = (record for record in records if record.get("name") == "CustomKernel")
    return launch["arguments"][1]


@functools.cache
def _compiled(folder, metal):
    names = [match[3] for match in BUFFER.finditer(metal)]
    arguments = [f"memory[{index}]" for index in range(len(names))]
    arguments += [f"thread.{attribute}" for attribute in ATTRIBUTE.findall(BUFFER.sub("", metal))]
    kernel = INSTANCE.sub("", metal).replace("[[kernel]] void", "simt::Task")
    kernel = kernel.rstrip().removesuffix("}") + "co_return; }"  # one that never waits needs it
    kernel = ATTRIBUTE.sub("", BUFFER.sub(r"simt::Buffer<\1\2> \3", kernel))
    source = f"""{kernel}
        extern "C" const char* launch(const simt::Memory* memory, const uint3* sizes) {{
          return simt::dispatch(sizes[0], sizes[1], [&](simt::Attributes thread) {{
            return {INSTANCE.search(metal)[1]}({", ".join(arguments)});
          }});
        }}"""

    library = folder / f"{hashlib.sha256(source.encode()).hexdigest()}.so"
    if not library.exists():
        command = [*COMPILE, "-include", _precompiled_header(folder), "-xc++", "-", "-o", library]
        built = subprocess.run(command, input=source, text=True, capture_output=True, check=False)
        if built.returncode:
            raise RuntimeError(f"Unable to build the kernel\n{built.stderr}")
    launch = ctypes.CDLL(str(library)).launch
    launch.restype = ctypes.c_char_p
    return launch, names


def _precompiled_header(folder):
    """To parse it for each kernel would take most of the time."""
    header = folder / "metal.h"
    if not header.exists():
        header.write_text(Path(__file__).with_suffix(".h").read_text())
        subprocess.run([*COMPILE, "-c", "-xc++-header", header], check=True)
    return header
