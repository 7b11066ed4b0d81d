"""A captured step, on a recorder that stands in for CUDA's."""

from functools import cache

import numpy as np
import pytest
import torch

from tests.support.hardware import KERNEL_DEVICE

pytest.importorskip("triton")

from backends.checkpoint.checkpoint import Source
from backends.loader.families import build_runner
from backends.loader.open_checkpoint import open_checkpoint
from backends.ops.protocol import Heads
from backends.torch.kernels import cases, checks, graphs
from backends.torch.kernels.device import TritonDevice
from backends.torch.kernels.gpu import Gpu
from tests.support.contract import Feed, random_tokens, step_together, table
from tests.support.frozen_launches import FrozenLaunches


@cache
def decode(folder, recorder=None):
    """Streams come and go, cross into a new page, and leave rows of a graph unused."""
    device = torch.device(KERNEL_DEVICE)
    if recorder:
        kernels = TritonDevice(
            Gpu(device, torch.float32, submit=recorder.submit), lambda _: recorder
        )
    else:
        kernels = TritonDevice(Gpu(device, torch.float32))
    backend = build_runner(open_checkpoint(Source(str(folder))), kernels)
    a, b, c, d, e = feeds = [Feed(backend, random_tokens(70, seed)) for seed in range(5)]
    step_together((a, 62), (b, 2), (c, 5), (d, 1), (e, 9))
    for batch in ((a, b, c, d), (e, d, a), (b, a, e, c), (c, a, d)):
        step_together(*[(feed, 1) for feed in batch])
    return np.concatenate([table(feed.choices) for feed in feeds])


@pytest.mark.parametrize(
    ("family", "stages"),
    [
        ("mistral", 1),
        pytest.param("t5", 1, marks=pytest.mark.exhaustive),
        ("qwen3.5-moe", 1),
        ("gemma4", 2),
    ],
)
def test_a_replay_reads_nothing_from_the_host_that_changes(tiny, family, stages):
    recorder = FrozenLaunches()
    np.testing.assert_array_equal(decode(tiny(family), recorder), decode(tiny(family)))
    assert recorder.replays == 3 * stages


@pytest.mark.parametrize(
    "case",
    [
        cases.convolution_case(4, 16, "silu", bias=False),
        cases.delta_rule_case(1, 2, 16, 16),
        cases.sinks_case(Heads(2, 1, 16)),
    ],
    ids=lambda case: case.name,
)
def test_replays_follow_positions_and_leave_tentative_rows_out_of_a_state(case):
    """Each of these passes has spare rows, and must give the bits of one pass over all."""
    recorder = FrozenLaunches()
    gpu = Gpu(torch.device(KERNEL_DEVICE), torch.float32, submit=recorder.submit)
    chunks = ((2, 3), (6, 1), (1, 5), (5, 1), (4, 3))
    result = checks.check(case, TritonDevice(gpu, lambda _: recorder), KERNEL_DEVICE, chunks)
    assert result.accurate
    assert result.invariant
    assert recorder.replays == 4


def test_a_stale_table_would_be_seen(tiny, monkeypatch):
    monkeypatch.setattr(graphs, "upload_into", lambda *_: None)
    assert not np.array_equal(decode(tiny("llama"), FrozenLaunches()), decode(tiny("llama")))


def test_a_capture_that_lacks_memory_costs_no_pass(tiny):
    class Full(FrozenLaunches):
        def record(self, run):
            raise torch.OutOfMemoryError

    np.testing.assert_array_equal(decode(tiny("llama"), Full()), decode(tiny("llama")))
