"""Runs one stage on a device by itself, and attends in float64 to compare."""

from collections import defaultdict
from functools import cache

import numpy as np

from backends.cache.kinds import Full
from backends.cache.kv_cache import KvCache
from backends.cache.pool import PagePool
from backends.ops.protocol import PageShape, Segment
from tests.support.hardware import flags_for


@cache
def device_for(on, dtype="float32"):
    """`on` is a key of BACKENDS, or triton."""
    flags = flags_for(on)
    if on == "cpu":
        from backends.cpu.device import CpuDevice

        return CpuDevice(threads=1)
    if on == "mlx":
        from backends.mlx.device import MlxDevice

        return MlxDevice("any", dtype)
    if on == "triton":
        from backends.torch.kernels.device import TritonDevice

        return TritonDevice.on(flags["device"], dtype)
    from backends.torch.device import TorchDevice

    return TorchDevice(flags["device"], dtype)


def run(device, stage, x, segments=()):
    with device.step() as step:
        return step.download(step.run(stage, step.upload(x.copy()), segments))


def floats(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def grid(lines, columns):
    return np.stack(np.divmod(np.arange(lines * columns, dtype=np.int32), columns), 1)


def cached_segments(device, heads, counts):
    """Each is the start of a cache of its own, for one layer."""
    shape = PageShape(1, heads.kv_heads, heads.dim)
    groups = [(Full(device.page_bytes(shape)), device.page_store(shape))]
    pool = PagePool(2**30)
    segments = [Segment(KvCache(pool, groups, (), count), 0, count) for count in counts]
    for segment in segments:
        segment.cache.reserve(0, segment.count)
    return segments


def qkv_for(attention, segments):
    heads = attention.heads
    rows = sum(segment.count for segment in segments)
    return floats(rows, (heads.query_heads + 2 * heads.kv_heads) * heads.dim)


def attended(qkv, attention, segments):
    """A segment also sees the earlier ones of its cache."""
    heads = attention.heads
    by_head = qkv.astype(np.float64).reshape(len(qkv), -1, heads.dim)
    ends = np.cumsum([segment.count for segment in segments])
    held = defaultdict(list)
    results = []
    for segment, own in zip(segments, np.split(by_head, ends[:-1]), strict=True):
        if attention.rope:
            _rotate(own[:, : -heads.kv_heads], attention.rope, segment)
        held[segment.cache].append(own[:, heads.query_heads :])
        kv = np.concatenate(held[segment.cache]).repeat(heads.query_heads // heads.kv_heads, 1)
        keys, values = np.split(kv, 2, 1)
        scores = np.einsum("qhd,khd->hqk", own[:, : heads.query_heads], keys) * attention.scale
        weights = np.exp(scores) * _visible(attention, segment)
        weights /= weights.sum(2, keepdims=True)
        results.append(np.einsum("hqk,khd->qhd", weights, values).reshape(segment.count, -1))
    return np.concatenate(results)


def _visible(attention, segment):
    distances = np.arange(segment.end) - np.arange(segment.position, segment.end)[:, None]
    window = attention.window or np.inf
    if not attention.causal:
        return abs(distances) < window
    looks_ahead = segment.bidirectional and attention.sees_whole_picture
    return (distances > -window) & ((distances <= 0) | looks_ahead)


def _rotate(heads, rope, segment):
    turns = np.arange(segment.position, segment.end)[:, None]
    if segment.coordinates is not None:
        turns = segment.coordinates[:, rope.axes]
    pairs = len(rope.frequencies)
    points = heads[..., :pairs] + 1j * heads[..., pairs : 2 * pairs]
    points *= rope.scale * np.exp(1j * turns * rope.frequencies.astype(np.float64))[:, None]
    heads[..., :pairs] = points.real
    heads[..., pairs : 2 * pairs] = points.imag
