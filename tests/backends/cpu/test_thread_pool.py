import gc
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from backends.checkpoint.tensors import Tensor
from backends.cpu.device import CpuDevice

RNG = np.random.default_rng(0)
WEIGHTS = RNG.normal(size=(700, 64)).astype(np.float32)


def multiplier(threads):
    device = CpuDevice(threads)
    matrix = device.matrix([Tensor(WEIGHTS.shape, "float32", lambda: iter([WEIGHTS]))])

    def stage(ops, rows):
        return ops.activate(ops.linear(rows, matrix), "silu", gated=True)

    def multiply(x):
        with device.step() as step:
            return step.run(stage, x)

    return device, multiply


@pytest.mark.parametrize("threads", [2, 23])
def test_callers_that_share_a_pool_each_get_their_own_result(threads):
    inputs = [RNG.normal(size=(1 + i % 9, 64)).astype(np.float32) for i in range(300)]
    want = list(map(multiplier(1)[1], inputs))
    device, multiply = multiplier(threads)
    with ThreadPoolExecutor(3) as callers:
        for got, expected in zip(callers.map(multiply, inputs), want, strict=True):
            np.testing.assert_array_equal(got, expected)
    assert len(device._thread_pool._run.__self__.finished) <= threads + 3


@pytest.mark.parametrize("runs", [0, 5])
def test_the_threads_end_with_their_device(runs):
    before = set(threading.enumerate())
    device, multiply = multiplier(23)
    followers = set(threading.enumerate()) - before
    for _ in range(runs):
        multiply(np.ones((1, 64), np.float32))
    del device, multiply
    gc.collect()
    for thread in followers:
        thread.join(10)
    assert [thread.is_alive() for thread in followers] == [False] * 22
