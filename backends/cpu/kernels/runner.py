"""The loop in which each thread of the team works through a tape.

Threads claim an instruction's tasks one at a time, and move on when all its tasks are done.
Nobody waits for a thread, only for tasks, so one that starts late or not at all does no harm.
"""

from llvmlite import ir
from numba import types

from backends.cpu.arguments import COUNTER_BYTES, Instruction, Run
from backends.cpu.kernels.emit import I32, I64, VOID, Emitter, instruction
from backends.cpu.kernels.memory import reader
from backends.cpu.target import is_x86

HEADER_BYTES = 8 * len(Instruction._fields)
SPINS_BEFORE_YIELD = 256

read_run, read_instruction = reader(Run), reader(Instruction)


@instruction(types.int64, types.int64)
def count_up(e: Emitter, counter: ir.Value) -> ir.Value:
    return e.atomic_rmw("add", e.inttoptr(counter, I64.as_pointer()), I64(1), "acq_rel")


@instruction(types.int64, types.int64)
def count_of(e: Emitter, counter: ir.Value) -> ir.Value:
    return e.load_atomic(e.inttoptr(counter, I64.as_pointer()), "acquire", 8)


@instruction(types.void, *[types.int64] * 5)
def call_kernel(e: Emitter, kernel: ir.Value, *arguments: ir.Value) -> None:
    e.call(e.inttoptr(kernel, ir.FunctionType(VOID, [I64] * 4).as_pointer()), arguments)


@instruction(types.void, types.int64, types.int64)
def back_off(e: Emitter, spins: ir.Value, yield_thread: ir.Value) -> None:
    if is_x86():
        e.llvm("x86.sse2.pause", VOID)
    with e.if_then(e.icmp_signed(">", spins, I64(SPINS_BEFORE_YIELD))):
        e.call(e.inttoptr(yield_thread, ir.FunctionType(I32, []).as_pointer()), [])


def run(record: int, _task: int, _tasks: int, thread: int) -> None:
    a = read_run(record)
    at = a.tape
    for index in range(a.instructions):
        kernel, tasks, record_bytes = read_instruction(at)
        claimed = a.counters + index * COUNTER_BYTES
        done = claimed + COUNTER_BYTES // 2
        task = count_up(claimed)
        while task < tasks:
            call_kernel(kernel, at + HEADER_BYTES, task, tasks, thread)
            count_up(done)
            task = count_up(claimed)
        spins = 0
        while count_of(done) < tasks:
            spins += 1
            back_off(spins, a.yield_thread)
        at += HEADER_BYTES + record_bytes
