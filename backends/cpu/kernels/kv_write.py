"""Prepares queries, keys and values for attention, and writes the last two to their pages."""

from backends.cache.kinds import PAGE
from backends.cpu.arguments import KvSlot, WriteKvArgs
from backends.cpu.kernels.emit import Intrinsic, Kernel
from backends.cpu.kernels.memory import floats, inline, reader, writer
from backends.cpu.kernels.q8_cache import write_run
from backends.cpu.kernels.rows import inverse_rms
from backends.cpu.kernels.shares import task_range
from backends.cpu.kernels.vectors import load, store
from backends.cpu.page_format import KEY_RUN, SCALE_BYTES, PageFormat
from backends.cpu.target import LANES

KV_SLOT_BYTES = 8 * len(KvSlot._fields)

read_write = reader(WriteKvArgs)
read_kv_slot = reader(KvSlot)


def head_writer(page_format: PageFormat) -> Intrinsic:
    """A function that puts one head's key and value into a slot of its part of a page."""
    panel = page_format.panel
    row_bytes = page_format.value_row_bytes
    run_bytes = page_format.key_run_bytes
    put = writer(page_format.stored_as)

    def write_floats(key: int, value: int, dim: int, head: int, key_bytes: int, slot: int) -> None:
        keys = head + slot // panel * key_bytes
        for i in range(dim):
            put(keys, i * panel + slot % panel, floats(key)[i])
        values = head + PAGE // panel * key_bytes + slot * row_bytes
        for column in range(0, dim, panel):
            row = values + column // panel * PAGE * row_bytes
            for i in range(min(panel, dim - column)):
                put(row, i, floats(value)[column + i])

    def write_codes(key: int, value: int, dim: int, head: int, key_bytes: int, slot: int) -> None:
        keys = head + slot // panel * key_bytes
        for first in range(0, dim, KEY_RUN):
            run = keys + first // KEY_RUN * run_bytes
            scale = run + SCALE_BYTES * (slot % panel)
            codes = run + SCALE_BYTES * panel + slot % panel
            write_run(key + 4 * first, min(KEY_RUN, dim - first), scale, codes, panel)
        values = head + PAGE // panel * key_bytes + slot * row_bytes
        for column in range(0, dim, panel):
            row = values + column // panel * PAGE * row_bytes
            write_run(value + 4 * column, min(panel, dim - column), row, row + SCALE_BYTES, 1)

    write_head: Intrinsic = inline(write_codes if page_format.stored_as == "q8" else write_floats)
    return write_head


def write_kernel(write_head: Intrinsic) -> Kernel:
    """Applies QK-norm and RoPE in place, then writes each row's keys and values to the cache."""

    def write(record: int, task: int, tasks: int, thread: int) -> None:
        args = read_write(record)
        first, end = task_range(args.rows, task, tasks)
        for row in range(first, end):
            x = args.x + row * args.x_stride
            for head in range(args.heads + args.key_heads):
                weight = args.query_norm if head < args.heads else args.key_norm
                if weight:
                    normalise_head(x + 4 * head * args.dim, args.dim, weight, args.epsilon)
                apply_rope(x + 4 * head * args.dim, args.cos_sin + 8 * row * args.pairs, args.pairs)
            if args.query_scales:
                for i in range(args.heads * args.dim):
                    floats(x)[i] *= floats(args.query_scales)[row]
            if args.value_norm:
                for head in range(args.heads + args.key_heads, args.heads + 2 * args.key_heads):
                    normalise_head(x + 4 * head * args.dim, args.dim, args.value_norm, args.epsilon)
            if not args.slot_mapping:
                continue

            kv_slot = read_kv_slot(args.slot_mapping + row * KV_SLOT_BYTES)
            for head in range(args.key_heads):
                key = x + 4 * (args.heads + head) * args.dim
                value = key + 4 * args.key_heads * args.dim
                keys = kv_slot.page + args.layer_offset + head * args.head_bytes
                write_head(key, value, args.dim, keys, args.key_panel_bytes, kv_slot.slot)

    return write


@inline
def normalise_head(head: int, dim: int, weight: int, epsilon: float) -> None:
    scale = inverse_rms(head, dim, epsilon)
    for i in range(dim):
        floats(head)[i] = floats(head)[i] * scale * floats(weight)[i]


@inline
def apply_rope(head: int, table: int, pairs: int) -> None:
    """`table` holds the position's cosines, then its sines."""
    whole = pairs - pairs % LANES
    for i in range(0, whole, LANES):
        x1 = load(head, i)
        x2 = load(head, pairs + i)
        cos = load(table, i)
        sin = load(table, pairs + i)
        store(head, i, x1 * cos - x2 * sin)
        store(head, pairs + i, x2 * cos + x1 * sin)
    x = floats(head)
    cos_sin = floats(table)
    for i in range(whole, pairs):
        x1 = x[i]
        x2 = x[pairs + i]
        cos = cos_sin[i]
        sin = cos_sin[pairs + i]
        x[i] = x1 * cos - x2 * sin
        x[pairs + i] = x2 * cos + x1 * sin
