"""Attention alone, with shapes and masks that the tiny models lack, on pages of stale bytes."""

import functools

import numpy as np
import pytest

from backends.cache.kinds import pages_for
from backends.cpu.arguments import SPLIT
from backends.cpu.device import CpuDevice
from backends.ops.protocol import Attention, CacheLayer, Heads, PageShape, Segment

LENGTH = 2 * SPLIT + 43
# Each lies across a split's edge. The second is a single block, which writes its own keys.
PICTURES = (range(SPLIT - 30, SPLIT + 21), range(2 * SPLIT - 4, 2 * SPLIT + 5))
EDGES = (0, *(edge for rows in PICTURES for edge in (rows.start, rows.stop)), LENGTH)
TOLERANCES = {"float32": 1e-5, "float16": 3e-3, "q8": 5e-2}

device_for = functools.cache(CpuDevice)


class StaleCache:
    """Bytes with every bit set are NaN, as a float of either size and as a scale."""

    prompt = ()
    tables = ("one group",)

    def __init__(self, device, heads):
        self.store = device.page_store(PageShape(2, heads.kv_heads, heads.dim))
        self.pages = [self.store.allocate() for _ in range(pages_for(LENGTH))]
        for buffer in self.store.buffers.values():
            buffer[:] = 0xFF

    def page_ids(self, _group, start, stop):
        return self.pages[start:stop]


def attend(device, attention, qkv, edges):
    def stage(ops, rows):
        return ops.self_attention(rows, attention)

    cache = StaleCache(device, attention.heads)
    results = []
    for rows in map(range, edges, edges[1:]):
        segment = Segment(cache, rows.start, len(rows), bidirectional=rows in PICTURES)
        with device.step() as step:
            results.append(step.run(stage, qkv[rows], [segment]))
    first_layer = [buffer[: len(buffer) // 2] for buffer in cache.store.buffers.values()]
    assert np.all(np.equal(first_layer, 0xFF))
    return np.concatenate(results)


def reference(attention, qkv):
    heads = attention.heads
    by_head = qkv.astype(np.float64).reshape(LENGTH, -1, heads.dim).transpose(1, 0, 2)
    queries, keys_and_values = np.split(by_head, [heads.query_heads])
    keys, values = np.split(keys_and_values.repeat(heads.query_heads // heads.kv_heads, 0), 2)
    distance = np.subtract.outer(range(LENGTH), range(LENGTH))
    visible = distance >= 0
    for rows in PICTURES:
        visible[np.ix_(rows, rows)] = True
    visible &= distance < (attention.window or LENGTH)
    weights = visible * np.exp(attention.scale * queries @ keys.transpose(0, 2, 1))
    results = weights @ values / weights.sum(-1, keepdims=True)
    return results.transpose(1, 0, 2).reshape(LENGTH, -1)


@pytest.mark.parametrize("cache_type", TOLERANCES)
@pytest.mark.parametrize(("dim", "window"), [(6, None), (40, 17), (72, 2 * SPLIT - 3)])
def test_pictures_and_odd_head_sizes_are_right_however_the_work_is_cut(cache_type, dim, window):
    heads = Heads(query_heads=3, kv_heads=1, dim=dim)
    layer = CacheLayer(group=0, index=1)
    attention = Attention(heads, dim**-0.5, layer, window=window, sees_whole_picture=True)
    qkv = np.random.default_rng(dim).normal(size=(LENGTH, 5 * dim)).astype(np.float32)

    one_task = attend(device_for(1, cache_type=cache_type), attention, qkv, EDGES)
    want = reference(attention, qkv)
    np.testing.assert_allclose(one_task, want, atol=TOLERANCES[cache_type], rtol=0)

    finer = sorted([*EDGES, 1, 64, 65, SPLIT + 22, LENGTH - 1])
    many_tasks = attend(device_for(5, cache_type=cache_type), attention, qkv, finer)
    np.testing.assert_array_equal(many_tasks, one_task)
