"""The loop in which each thread of the pool works through a tape.

Threads claim an instruction's tasks one at a time, and move on when all its tasks are done.
Nobody waits for a thread, only for tasks, so one that starts late or not at all does no harm.
"""

from llvmlite import ir
from numba import types

from backends.cpu.arguments import COUNTER_BYTES, Instruction, ProgramArgs
from backends.cpu.kernels.emit import I32, I64, VOID, Emitter, instruction
from backends.cpu.kernels.memory import reader
from backends.cpu.target import is_x86

HEADER_BYTES = 8 * len(Instruction._fields)
SPINS_BEFORE_YIELD = 256

read_run = reader(ProgramArgs)
read_instruction = reader(Instruction)


@instruction(types.int64, types.int64)
def fetch_and_increment(builder: Emitter, counter: ir.Value) -> ir.Value:
    pointer = builder.inttoptr(counter, I64.as_pointer())
    return builder.atomic_rmw("add", pointer, I64(1), "acq_rel")


@instruction(types.int64, types.int64)
def atomic_load(builder: Emitter, counter: ir.Value) -> ir.Value:
    return builder.load_atomic(builder.inttoptr(counter, I64.as_pointer()), "acquire", 8)


@instruction(types.void, *[types.int64] * 5)
def call_kernel(builder: Emitter, kernel: ir.Value, *arguments: ir.Value) -> None:
    signature = ir.FunctionType(VOID, [I64] * 4)
    builder.call(builder.inttoptr(kernel, signature.as_pointer()), arguments)


@instruction(types.void, types.int64, types.int64)
def back_off(builder: Emitter, spins: ir.Value, yield_thread: ir.Value) -> None:
    if is_x86():
        builder.llvm("x86.sse2.pause", VOID)
    with builder.if_then(builder.icmp_signed(">", spins, I64(SPINS_BEFORE_YIELD))):
        builder.call(builder.inttoptr(yield_thread, ir.FunctionType(I32, []).as_pointer()), [])


def run(record: int, _task: int, _tasks: int, thread: int) -> None:
    args = read_run(record)
    at = args.tape
    for index in range(args.instructions):
        kernel, tasks, record_bytes = read_instruction(at)
        claimed = args.counters + index * COUNTER_BYTES
        done = claimed + COUNTER_BYTES // 2
        task = fetch_and_increment(claimed)
        while task < tasks:
            call_kernel(kernel, at + HEADER_BYTES, task, tasks, thread)
            fetch_and_increment(done)
            task = fetch_and_increment(claimed)
        spins = 0
        while atomic_load(done) < tasks:
            spins += 1
            back_off(spins, args.yield_thread)
        at += HEADER_BYTES + record_bytes
