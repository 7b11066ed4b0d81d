"""The product of many rows has a kernel of its own, and an encoder's memory is used again."""

import weakref

import numpy as np
import pytest

from backends.checkpoint.tensors import Tensor
from backends.cpu import workspace
from backends.cpu.device import PROGRAMS, CpuDevice
from backends.cpu.workspace import Workspace
from backends.models.decoder import Mlp, SelfAttention
from backends.models.encoder import EncoderLayer
from backends.ops.protocol import Attention, Heads, LayerNorm, Segment
from tests.support.targets import TARGETS, target_named

STORED = {
    "float32": lambda weights: weights,
    "float16": lambda weights: weights.astype(np.float16),
    "bfloat16": lambda weights: (weights.view(np.uint32) >> 16).astype(np.uint16),
}


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def tensor(outputs, depth, stored_as="float32"):
    stored = STORED[stored_as](normal(outputs, depth) * depth**-0.5)
    return Tensor((outputs, depth), stored_as, lambda: iter([stored]))


def run(device, stage, x, segments=()):
    with device.step() as step:
        return step.run(stage, x, segments)


def encoder_layer(device, width=144, inner=200):
    def matrix(outputs, depth):
        return device.matrix([tensor(outputs, depth)], normal(outputs))

    norm = LayerNorm(device.vector(normal(width)), device.vector(normal(width)), 1e-6)
    attention = Attention(Heads(2, 2, width // 2), 0.1, cache=None, causal=False)
    block = SelfAttention(matrix(3 * width, width), attention, matrix(width, width))
    mlp = Mlp(matrix(inner, width), matrix(width, inner), "gelu", gated=False)
    return EncoderLayer(norm, block, norm, mlp, norms_first=False)


def segments_of(*counts):
    return [Segment.of_encoder(count) for count in counts]


@pytest.fixture(scope="module", params=["host", *TARGETS])
def device(request):
    return CpuDevice(2, target_named(request.param))


@pytest.mark.parametrize(
    ("rows", "outputs", "depth"), [(65, 7, 3), (70, 75, 4304), (269, 215, 401)]
)
@pytest.mark.parametrize("stored_as", STORED)
def test_many_rows_get_the_bits_that_few_do(device, stored_as, rows, outputs, depth):
    parts = [tensor(outputs, depth, stored_as), tensor(9, depth)]
    bias = normal(outputs + 9)
    matrix = device.matrix(parts, bias)
    x = normal(rows, depth + outputs + 9)

    def stage(ops, both):
        residual = ops.columns(both, depth, x.shape[1])
        return ops.linear(ops.columns(both, 0, depth), matrix, residual=residual)

    got = run(device, stage, x)
    few = [run(device, stage, x[first : first + 50]) for first in range(0, rows, 50)]
    np.testing.assert_array_equal(got, np.concatenate(few))
    weights = np.concatenate([part.floats() for part in parts], dtype=np.float64)
    np.testing.assert_allclose(got, x[:, :depth] @ weights.T + bias + x[:, depth:], atol=3e-5)


@pytest.mark.parametrize("threads", [1, 3, 16])
def test_neither_batch_nor_threads_change_a_bit_of_an_encoders_layer(threads):
    counts = [5, 130, 1, 64, 97]
    x = normal(sum(counts), 144)
    one, many = CpuDevice(1), CpuDevice(threads)
    layer = encoder_layer(one)
    texts = np.split(x, np.cumsum(counts)[:-1])
    alone = [run(one, layer, text, segments_of(len(text))) for text in texts]
    together = run(many, encoder_layer(many), x, segments_of(*counts))
    np.testing.assert_array_equal(together, np.concatenate(alone))


@pytest.mark.parametrize("counts", [(3, 20), (70, 5)])
def test_no_result_depends_on_what_the_memory_held(device, counts):
    layer = encoder_layer(device)
    x = normal(sum(counts), 144)
    segments = segments_of(*counts)
    expected = run(device, layer, x, segments)
    with device._workspace.lend(2**21, segments) as memory:
        memory[:] = 0xFF  # NaNs
    np.testing.assert_array_equal(run(device, layer, x, segments), expected)
    assert np.isfinite(expected).all()


def test_other_segments_get_the_same_memory_wiped():
    kept = Workspace()
    first = segments_of(3)
    for size in (5000, 100):
        with kept.lend(size, first) as used:
            used[:size] = 1
    with kept.lend(100, segments_of(3)) as memory:
        assert memory is used
        assert not memory.any()


def test_memory_is_lent_to_one_pass_at_a_time():
    kept = Workspace()
    segments = segments_of(3)
    with kept.lend(100, segments):
        pass
    with kept.lend(100, segments) as first, kept.lend(100, segments) as second:
        assert not np.shares_memory(first, second)


def test_a_large_workspace_is_freed_with_its_segments():
    kept = Workspace()
    segments = segments_of(3)
    with kept.lend(workspace.IDLE_BYTES + 1, segments) as memory:
        reference = weakref.ref(memory)
    del memory
    assert reference() is not None
    segments.clear()
    assert reference() is None


def test_an_encoders_programs_push_out_no_others():
    device = CpuDevice(1)
    recordings = []

    def head(ops, x):
        recordings.append(x.count)
        return ops.scale(x, 2)

    run(device, head, normal(1, 4))
    for count in range(1, PROGRAMS + 2):
        run(device, lambda ops, x: ops.scale(x, 2), normal(count, 4), segments_of(count))
    run(device, head, normal(1, 4))
    assert recordings == [1]
