"""What is MLX's own about encoders and pictures. Their numbers are in `test_encoder_ops.py`."""

from dataclasses import replace
from unittest import mock

import numpy as np
import pytest

pytest.importorskip("mlx.core")

import mlx.core as mx

from backends.cache.store import CacheLost
from backends.mlx.device import MlxDevice
from backends.ops.protocol import Attention, CacheLayer, Heads, Segment
from backends.ops.rope import Rope
from tests.support.encoder_ops import attended, cached_segments, grid, qkv_for, run

HEADS = Heads(2, 1, 32)
ROPE = Rope(np.geomspace(1, 0.1, 16, dtype=np.float32), axes=np.arange(16) % 2)
DECODER = Attention(HEADS, 0.2, CacheLayer(0, 0), rope=ROPE, sees_whole_picture=True)
ENCODER = Attention(HEADS, 0.2, None, causal=False)


def attend(device, attention, segments, qkv=None):
    qkv = qkv_for(attention, segments) if qkv is None else qkv
    return run(device, lambda ops, x: ops.self_attention(x, attention), qkv, segments)


def spy_on(name):
    return mock.patch.object(mx.fast, name, wraps=getattr(mx.fast, name))


def failing(name):
    return mock.patch.object(mx, name, side_effect=RuntimeError("[metal::malloc] too large"))


@pytest.mark.parametrize("call", ["eval", "async_eval"])
def test_a_fault_loses_caches_only_if_the_step_had_some(call):
    device = MlxDevice("any", "float32")
    (whole,) = cached_segments(device, HEADS, [9])
    chunks = [replace(whole, count=5), replace(whole, position=5, count=4)]
    qkv = qkv_for(DECODER, chunks)
    attend(device, DECODER, chunks[:1], qkv[:5])
    with failing(call), pytest.raises(MemoryError):
        attend(device, ENCODER, [Segment.of_encoder(4)])
    got = attend(device, DECODER, chunks[1:], qkv[5:])
    np.testing.assert_allclose(got, attended(qkv, DECODER, chunks)[5:], atol=2e-5)
    with failing(call), pytest.raises(CacheLost):
        attend(device, DECODER, chunks[1:])


@pytest.mark.parametrize(("dim", "fused_dim"), [(32, 64), (64, 64), (72, 80), (256, 256)])
def test_on_metal_heads_are_widened_to_a_size_that_it_fuses(dim, fused_dim):
    attention = replace(ENCODER, heads=Heads(2, 2, dim), scale=dim**-0.5)
    segments = [Segment.of_encoder(count) for count in (12, 30, 9)]
    on_metal = mock.patch.object(mx.metal, "is_available", return_value=True)
    with on_metal, spy_on("scaled_dot_product_attention") as fused:
        got = attend(MlxDevice("any", "float32"), attention, segments)
    want = attended(qkv_for(attention, segments), attention, segments)
    np.testing.assert_allclose(got, want, atol=2e-5)
    (call,) = fused.call_args_list
    assert call.args[0].shape == (3, 2, 30, fused_dim)
    assert call.kwargs["mask"].shape == (3, 1, 1, 30)


def test_text_after_a_picture_takes_one_launch_of_rope():
    device = MlxDevice("any", "float32")
    plain, after = cached_segments(device, HEADS, (1, 1))
    with spy_on("rope") as rope:
        attend(device, DECODER, [plain, replace(after, coordinates=np.full((1, 2), 7, np.int32))])
    assert [call.kwargs["offset"].tolist() for call in rope.call_args_list] == [[0, 7]]


@pytest.mark.parametrize("shift", [None, 40])
def test_on_our_kernel_an_invariant_row_keeps_its_bits_beside_a_picture(kernels_with, shift):
    device = MlxDevice("any", "float32", kernels_with())
    alone, text, picture = (
        replace(segment, invariant=True) for segment in cached_segments(device, HEADS, (3, 3, 6))
    )
    if shift:
        shifted = shift + np.arange(3, dtype=np.int32)[:, None].repeat(2, 1)
        alone, text = (replace(segment, coordinates=shifted) for segment in (alone, text))
    segments = [text, replace(picture, bidirectional=True, coordinates=grid(2, 3))]
    qkv = qkv_for(DECODER, segments)
    together = attend(device, DECODER, segments)
    np.testing.assert_allclose(together, attended(qkv, DECODER, segments), atol=2e-5)
    np.testing.assert_array_equal(together[:3], attend(device, DECODER, [alone], qkv[:3]))
