"""The ops of encoders and of pictures, against float64, on every target."""

import math
from dataclasses import replace

import numpy as np
import pytest

from backends.cache.kinds import Full
from backends.cache.kv_cache import KvCache
from backends.cache.pool import PagePool
from backends.cpu.device import CpuDevice
from backends.ops.protocol import Attention, CacheLayer, Heads, LayerNorm, PageShape, Segment
from tests.support.targets import TARGETS, target_named


@pytest.fixture(scope="module", params=["host", *TARGETS])
def target(request):
    return target_named(request.param)


@pytest.fixture(scope="module")
def device(target):
    return CpuDevice(2, target)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def run(device, stage, x, segments=()):
    with device.step() as step:
        return step.download(step.run(stage, x, segments))


def attend(device, attention, qkv, segments):
    return run(device, lambda ops, x: ops.self_attention(x, attention), qkv, segments)


def random_qkv(heads, rows):
    return normal(rows, (heads.query_heads + 2 * heads.kv_heads) * heads.dim)


def attended(qkv, attention, visible):
    """`visible` says which keys a query sees, given their distances from it."""
    heads = attention.heads
    by_head = qkv.astype(np.float64).reshape(len(qkv), -1, heads.dim).transpose(1, 0, 2)
    queries, keys, values = np.split(by_head, np.cumsum([heads.query_heads, heads.kv_heads]))
    group = heads.query_heads // heads.kv_heads
    scores = queries @ keys.repeat(group, 0).transpose(0, 2, 1) * attention.scale
    distances = np.arange(len(qkv)) - np.arange(len(qkv))[:, None]
    weights = np.exp(scores) * visible(distances)
    results = weights / weights.sum(-1, keepdims=True) @ values.repeat(group, 0)
    return results.transpose(1, 0, 2).reshape(len(qkv), -1)


@pytest.mark.parametrize("width", [7, 384, 4304 + 3])
def test_layer_norm_keeps_its_digits_beside_a_large_mean(device, width):
    x = normal(5, width) + np.float32([[0], [1], [-3], [100], [0]])
    x[4] = 2
    weight, bias = normal(2, width, seed=1)
    norm = LayerNorm(device.vector(weight), device.vector(bias), 1e-5)
    centred = x - x.mean(1, np.float64, keepdims=True)
    expected = centred / np.sqrt(centred.var(1, keepdims=True) + 1e-5) * weight + bias
    got = run(device, lambda ops, rows: ops.layer_norm(rows, norm), x)
    np.testing.assert_allclose(got, expected, atol=1e-4)


@pytest.mark.parametrize("bounds", [(-1, 0.5), (-math.inf, 0), (-0.25, math.inf)])
def test_clamp_holds_its_bounds_and_keeps_a_nan(device, bounds):
    x = normal(3, 37)
    x[1, :3] = np.nan, np.inf, -np.inf
    got = run(device, lambda ops, rows: ops.clamp(rows, *bounds), x)
    np.testing.assert_array_equal(got, x.clip(*bounds))


def test_gelu_is_the_exact_form_to_float32s_precision(device):
    tiny = np.geomspace(1e-20, 1, 100)
    x = np.float32([[*np.linspace(-12, 12, 4801), *tiny, *-tiny, -1e30, 1e30, np.inf, np.nan]])
    expected = [[value * math.erfc(-value / math.sqrt(2)) / 2 for value in x[0].tolist()]]
    got = run(device, lambda ops, rows: ops.activate(rows, "gelu", gated=False), x)
    np.testing.assert_allclose(got, expected, rtol=2e-7, atol=3e-8)
    near_zero = np.abs(x) < 1
    np.testing.assert_allclose(got[near_zero], np.array(expected)[near_zero], rtol=5e-7)


REACHES = {
    "everything": ({"causal": False}, lambda distance: True),
    "symmetric window": ({"causal": False, "window": 20}, lambda distance: abs(distance) < 20),
    "causal": ({}, lambda distance: distance <= 0),
    "causal window": ({"window": 20}, lambda distance: (distance <= 0) & (distance > -20)),
}


@pytest.mark.parametrize("heads", [Heads(3, 3, 32), Heads(4, 2, 64), Heads(2, 2, 72)], ids=str)
@pytest.mark.parametrize("reach", REACHES)
def test_with_no_cache_a_row_sees_what_it_should_of_its_own_segment(device, reach, heads):
    settings, visible = REACHES[reach]
    attention = Attention(heads, heads.dim**-0.5, cache=None, **settings)
    counts = [1, 150, 7, 64, 33]
    qkv = random_qkv(heads, sum(counts))
    texts = np.split(qkv, np.cumsum(counts)[:-1])
    got = attend(device, attention, qkv, [Segment.of_encoder(count) for count in counts])
    expected = np.concatenate([attended(text, attention, visible) for text in texts])
    np.testing.assert_allclose(got, expected, atol=5e-6)
    alone = [attend(device, attention, text, [Segment.of_encoder(len(text))]) for text in texts]
    np.testing.assert_array_equal(got, np.concatenate(alone))


@pytest.mark.parametrize("window", [None, 20])
@pytest.mark.parametrize("sees_whole_picture", [False, True])
def test_only_a_picture_looks_ahead_and_only_to_its_own_end(device, sees_whole_picture, window):
    heads = Heads(4, 2, 32)
    attention = Attention(heads, 0.2, CacheLayer(0, 0), window=window)
    attention = replace(attention, sees_whole_picture=sees_whole_picture)
    store = device.page_store(PageShape(1, heads.kv_heads, heads.dim))
    pool = PagePool(2**24)
    with_picture, text_only = (KvCache(pool, [(Full(2**16), store)], [], 256) for _ in range(2))
    with_picture.reserve(0, 110)
    text_only.reserve(0, 110)
    qkv = random_qkv(heads, 110)

    def stage(ops, x):
        return ops.self_attention(x, attention)

    # The first two passes have one shape, so they share a program.
    passes = []
    for start, end in [(0, 50), (50, 100), (100, 110)]:
        segments = [
            Segment(with_picture, start, end - start, bidirectional=start == 50),
            Segment(text_only, start, end - start),
        ]
        passes.append(np.split(run(device, stage, np.tile(qkv[start:end], (2, 1)), segments), 2))
    got_with_picture, got_text_only = np.concatenate(passes, 1)

    in_picture = (np.arange(110) // 50 == 1) & sees_whole_picture
    for got, ahead in [
        (got_with_picture, np.outer(in_picture, in_picture)),
        (got_text_only, False),
    ]:
        expected = attended(
            qkv, attention, lambda d, ahead=ahead: ((d <= 0) | ahead) & (d > -(window or 110))
        )
        np.testing.assert_allclose(got, expected, atol=5e-6)
