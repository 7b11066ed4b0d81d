"""The loops in which the threads of a pool work through a tape, and sleep until the next.

Threads claim an instruction's tasks one at a time, and move on when all its tasks are done.
Nobody waits for a thread, only for tasks, so one that starts late or not at all does no harm.
"""

from llvmlite import ir
from numba import types

from backends.cpu.arguments import COUNTER_BYTES, STOP, Instruction, PoolArgs, ProgramArgs
from backends.cpu.kernels.emit import I32, I64, VOID, Emitter, instruction
from backends.cpu.kernels.memory import inline, integers, reader
from backends.cpu.target import is_x86

HEADER_BYTES = 8 * len(Instruction._fields)
SPINS_BEFORE_YIELD = 256
FAN_OUT = 4  # waking a thread takes a system call, so each wakes only a few
WAIT_FOR_LOCK = 1

read_pool = reader(PoolArgs)
read_program = reader(ProgramArgs)
read_instruction = reader(Instruction)


@instruction(types.int64, types.int64, types.int64)
def fetch_and_add(builder: Emitter, counter: ir.Value, amount: ir.Value) -> ir.Value:
    return builder.atomic_rmw("add", builder.inttoptr(counter, I64.as_pointer()), amount, "seq_cst")


@instruction(types.int64, types.int64)
def atomic_load(builder: Emitter, counter: ir.Value) -> ir.Value:
    return builder.load_atomic(builder.inttoptr(counter, I64.as_pointer()), "seq_cst", 8)


@instruction(types.void, types.int64, types.int64)
def atomic_store(builder: Emitter, counter: ir.Value, value: ir.Value) -> None:
    builder.store_atomic(value, builder.inttoptr(counter, I64.as_pointer()), "seq_cst", 8)
    builder.fence("seq_cst")  # Python's plain reads must not come before it either


@instruction(types.void, *[types.int64] * 5)
def call_kernel(builder: Emitter, kernel: ir.Value, *arguments: ir.Value) -> None:
    _call(builder, kernel, VOID, *arguments)


@instruction(types.void, types.int64, types.int64)
def acquire(builder: Emitter, function: ir.Value, lock: ir.Value) -> None:
    _call(builder, function, I32, lock, I32(WAIT_FOR_LOCK))


@instruction(types.void, types.int64, types.int64)
def release(builder: Emitter, function: ir.Value, lock: ir.Value) -> None:
    _call(builder, function, VOID, lock)


@instruction(types.void, types.int64, types.int64)
def back_off(builder: Emitter, spins: ir.Value, yield_thread: ir.Value) -> None:
    if is_x86():
        builder.llvm("x86.sse2.pause", VOID)
    with builder.if_then(builder.icmp_signed(">", spins, I64(SPINS_BEFORE_YIELD))):
        _call(builder, yield_thread, I32)


def _call(builder: Emitter, address: ir.Value, result: ir.Type, *arguments: ir.Value) -> None:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    builder.call(builder.inttoptr(address, signature.as_pointer()), arguments)


def lead(record: int, program: int, _tasks: int, thread: int) -> None:
    """Runs a program, with the help of all that follow. Given STOP, it ends them."""
    pool = read_pool(record)
    atomic_store(pool.current, program)
    wake_followers(pool, thread)
    if program != STOP:
        run(program, thread, pool.yield_thread)
        atomic_store(pool.current, 0)


def follow(record: int, _task: int, _tasks: int, thread: int) -> None:
    pool = read_pool(record)
    held = pool.held + 8 * thread
    while True:
        if fetch_and_add(pool.wake_ups + thread * COUNTER_BYTES, -1) == 0:
            acquire(pool.acquire_lock, integers(pool.locks)[thread])
        program = atomic_load(pool.current)
        wake_followers(pool, thread)
        if program == STOP:
            return
        # A program is freed once it is neither current nor held, so it must still be current.
        atomic_store(held, program)
        if program and atomic_load(pool.current) == program:
            run(program, thread, pool.yield_thread)
        atomic_store(held, 0)


@inline
def wake_followers(pool: PoolArgs, thread: int) -> None:
    first = FAN_OUT * thread + 1
    for follower in range(first, min(first + FAN_OUT, pool.threads)):
        if fetch_and_add(pool.wake_ups + follower * COUNTER_BYTES, 1) < 0:
            release(pool.release_lock, integers(pool.locks)[follower])


@inline
def run(record: int, thread: int, yield_thread: int) -> None:
    args = read_program(record)
    at = args.tape
    for index in range(args.instructions):
        kernel, tasks, record_bytes = read_instruction(at)
        claimed = args.counters + index * COUNTER_BYTES
        done = claimed + COUNTER_BYTES // 2
        # Threads can read a counter together, but must take turns to write it.
        finished = 0
        while atomic_load(claimed) < tasks:
            task = fetch_and_add(claimed, 1)
            if task < tasks:
                call_kernel(kernel, at + HEADER_BYTES, task, tasks, thread)
                finished += 1
        if finished:
            fetch_and_add(done, finished)
        spins = 0
        while atomic_load(done) < tasks:
            spins += 1
            back_off(spins, yield_thread)
        at += HEADER_BYTES + record_bytes
