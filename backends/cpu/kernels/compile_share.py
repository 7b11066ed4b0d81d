"""Run as a process: `compile_share OUTPUT CPU FEATURES SHARE SHARES` makes bitcode of kernels."""

import os
import sys
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any, get_args

from llvmlite import binding as llvm

from backends.checkpoint.quantisation.formats import QUANTS
from backends.cpu.page_format import CacheType, PageFormat
from backends.cpu.target import Target


def kernels(target: Target) -> Iterator[tuple[str, Any]]:
    from backends.cpu.kernels import (
        attention,
        blocked_linear,
        encoder_attention,
        experts,
        integer_tile,
        kv_write,
        linear,
        quantise,
        recurrent,
        rows,
        top_logits,
        worker_loop,
    )
    from backends.cpu.kernels.float_tile import ITEM_BYTES, float_reader, float_tile

    yield "lead", worker_loop.lead
    yield "follow", worker_loop.follow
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
        tile = float_tile(target, float_reader(target, name))
        yield f"linear_{name}", linear.linear_kernel(target, tile)
    for name, quant in QUANTS.items():
        tile = integer_tile.integer_tile(target, quant)
        yield f"linear_{name}", linear.linear_kernel(target, tile)
    yield "merge_splits", attention.merge_splits
    for name in get_args(CacheType):
        if name != "float16" or target.converts_float16:
            page_format = PageFormat(target.panel, name)
            write_head = kv_write.head_writer(page_format)
            yield f"write_{name}", kv_write.write_kernel(write_head)
            yield f"attend_{name}", attention.attend_kernel(target, page_format, write_head)


def compile_share(target: Target, share: int, shares: int) -> bytes:
    # Numba reads these when it is first imported.
    os.environ.update(NUMBA_CPU_NAME=target.cpu, NUMBA_CPU_FEATURES=target.features)
    from numba import cfunc, types

    signature = types.void(*[types.int64] * 4)  # record, task, tasks, thread
    library = llvm.parse_assembly("")
    for name, kernel in islice(kernels(target), share, None, shares):
        compiled = cfunc(signature, error_model="numpy")(kernel)
        module = llvm.parse_assembly(compiled.inspect_llvm())
        for function in module.functions:
            if function.name == compiled.native_name:
                function.name = f"stateroom_{name}"
            elif not function.is_declaration:
                function.linkage = "internal"
        library.link_in(module)
    return bytes(library.as_bitcode())


if __name__ == "__main__":
    output, cpu, features, share, shares = sys.argv[1:]
    Path(output).write_bytes(compile_share(Target(cpu, features), int(share), int(shares)))
