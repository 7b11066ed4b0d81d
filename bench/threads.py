"""How the CPU kernels would scale on more cores than this machine has.

A pass is recorded for so many threads, and each of its tasks is timed alone. The tasks are then
dealt out as the pool deals them. The result is a bound: it leaves out the memory's bandwidth, and
the time that threads take to wake and to meet.
"""

import argparse
import ctypes
import heapq
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from statistics import median
from unittest.mock import patch

import numpy as np
from numpy.typing import NDArray

from backends.checkpoint.checkpoint import Source
from backends.cpu.arguments import Instruction
from backends.cpu.buffers import address_of
from backends.cpu.entry_points import Kernels
from backends.cpu.thread_pool import ThreadPool
from backends.loader.load_backend import load_backend
from backends.loader.open_checkpoint import open_checkpoint
from backends.protocol import Backend, SamplingParams, Span
from backends.system.hardware import Hardware
from gateway.engine.kv_cache_allocator import KvCacheAllocator, run_pass
from gateway.engine.limits import EngineLimits

KERNEL = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 4)
HEADER_WORDS = len(Instruction._fields)
# streams, position, tokens
WORK = {
    "Decode": (1, 64, 1),
    "Decode after 4,000": (1, 4000, 1),
    "Eight streams": (8, 64, 1),
    "256 of a prompt": (1, 512, 256),
}


@dataclass(frozen=True)
class Profile:
    kernels: list[int]  # of each instruction
    seconds: list[NDArray[np.float64]]  # of each of its tasks
    python_seconds: float

    @property
    def total(self) -> float:
        return self.python_seconds + sum(tasks.sum() for tasks in self.seconds)

    @property
    def serial_share(self) -> float:
        alone = sum(tasks[0] for tasks in self.seconds if len(tasks) == 1)
        return float((self.python_seconds + alone) / self.total)

    def efficiency(self, speeds: Sequence[float]) -> float:
        """The share of the cores' combined speed that the pass makes use of."""
        elapsed = self.python_seconds + sum(finish(tasks, speeds) for tasks in self.seconds)
        return self.total / elapsed / sum(speeds)


def finish(tasks: NDArray[np.float64], speeds: Sequence[float]) -> float:
    """Each task goes to the core that is free first."""
    cores = [(0.0, number, speed) for number, speed in enumerate(speeds)]
    for seconds in tasks:
        free_at, number, speed = cores[0]
        heapq.heapreplace(cores, (free_at + seconds / speed, number, speed))
    return max(free_at for free_at, _, _ in cores)


def instructions_of(code: NDArray[np.int64], count: int) -> Iterator[tuple[Instruction, int]]:
    """Each with the address of its record."""
    at = 0
    for _ in range(count):
        instruction = Instruction(*code[at : at + HEADER_WORDS].tolist())
        yield instruction, address_of(code) + 8 * (at + HEADER_WORDS)
        at += HEADER_WORDS + instruction.record_bytes // 8


def time_call(kernel: Callable[..., None], *arguments: int) -> float:
    began = time.perf_counter()
    kernel(*arguments)
    return time.perf_counter() - began


def profile_pass(backend: Backend, spans: Sequence[Span]) -> Profile:
    kernels = []
    seconds = []
    in_programs = []
    trivial = KERNEL(("abs", ctypes.CDLL(None)))
    call_seconds = median(time_call(trivial, 0, 0, 0, 0) for _ in range(1000))

    def run_by_tasks(_: ThreadPool, code: NDArray[np.int64], count: int) -> None:
        began = time.perf_counter()
        for (address, tasks, _bytes), record in instructions_of(code, count):
            kernel = KERNEL(address)
            times = np.array([time_call(kernel, record, task, tasks, 0) for task in range(tasks)])
            kernels.append(address)
            seconds.append(np.maximum(times - call_seconds, 0))
        in_programs.append(time.perf_counter() - began)

    with patch.object(ThreadPool, "run", run_by_tasks):
        began = time.perf_counter()
        run_pass(backend, spans)
        return Profile(kernels, seconds, time.perf_counter() - began - sum(in_programs))


def profile(backend: Backend, streams: int, position: int, tokens: int, rounds: int) -> Profile:
    """Each task's least time, since one interruption would count as a slow task."""
    memory = KvCacheAllocator(EngineLimits(2**34))
    spans = []
    for _ in range(streams):
        cache = memory.new_cache(backend, [1] * (position + tokens))
        cache.reserve(0, position + tokens)
        for page in cache.pages():  # untouched memory would all be one page, and so be cached
            page.store.upload(page.id, np.zeros(page.nbytes, np.uint8))
        spans.append(Span(cache, position, [1] * tokens, [SamplingParams()]))
    passes = [profile_pass(backend, spans) for _ in range(1 + rounds)][1:]
    least = [np.min(times, axis=0) for times in zip(*(p.seconds for p in passes), strict=True)]
    return Profile(passes[0].kernels, least, min(p.python_seconds for p in passes))


def print_ops(measured: Profile, kernels: Kernels, threads: int) -> None:
    names = {getattr(kernels, field.name): field.name for field in fields(kernels)}
    by_name = defaultdict(list)
    for address, tasks in zip(measured.kernels, measured.seconds, strict=True):
        by_name[names.get(address, "linear")].append(tasks)
    for name, instructions in by_name.items():
        counts = [len(tasks) for tasks in instructions]
        alone = 1e3 * sum(tasks.sum() for tasks in instructions)
        shared = 1e3 * sum(finish(tasks, [1] * threads) for tasks in instructions)
        print(f"  {name}: {min(counts)} to {max(counts)} tasks, {alone:.2f} ms to {shared:.2f}")
    print(f"  Python: {1e3 * measured.python_seconds:.2f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--threads", nargs="+", type=int, default=[8, 16, 32])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--ops", action="store_true", help="list each op's tasks and time")
    arguments = parser.parse_args()
    print("| Model | Threads | Work | Serial | Cores used | With half of them at half speed |")
    for model in arguments.models:
        checkpoint = open_checkpoint(Source(model))
        for threads in arguments.threads:
            backend = load_backend(checkpoint, Hardware(threads))
            mixed = [1, 0.5] * (threads // 2)
            for work, shape in WORK.items():
                measured = profile(backend, *shape, arguments.rounds)
                print(
                    f"| {Path(model).stem} | {threads} | {work} | {measured.serial_share:.1%} "
                    f"| {measured.efficiency([1] * threads):.0%} "
                    f"| {measured.efficiency(mixed):.0%} |",
                    flush=True,
                )
                if arguments.ops:
                    print_ops(measured, backend.device.kernels, threads)


if __name__ == "__main__":
    main()
