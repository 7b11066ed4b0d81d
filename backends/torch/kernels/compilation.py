"""Compiles kernels on all cores. Left to itself, Triton compiles each at its first launch."""

import os
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

import triton

from backends.torch.kernels.gpu import Launch

MAX_THREADS = 8


def compile_all(launches: Iterable[Launch]) -> None:
    """A kernel that fails here is compiled again at its launch, which reports the fault."""
    threads = ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), MAX_THREADS))
    with threads, triton.AsyncCompileMode(threads, ignore_errors=True):
        for launch in launches:
            launch.kernel.warmup(grid=launch.grid, **launch.arguments)
