"""What is Triton's own about encoders and pictures. Their numbers are in `test_encoder_ops.py`."""

from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import torch

from tests.support.hardware import KERNEL_DEVICE

pytest.importorskip("triton")

from backends.models.random_llama import RandomLlama, reserved_caches
from backends.ops.protocol import Attention, CacheLayer, Heads, Segment
from backends.ops.rope import Rope
from backends.protocol import PictureRun, Span
from backends.torch.kernels import ops as kernel_ops
from backends.torch.kernels.device import TritonDevice
from backends.torch.kernels.gpu import Gpu
from tests.support.contract import full_logprobs, table
from tests.support.encoder_ops import attended, cached_segments, floats, grid, qkv_for, run
from tests.support.frozen_launches import FrozenLaunches

HEADS = Heads(2, 1, 32)
ROPE = Rope(np.geomspace(1, 0.1, 16, dtype=np.float32), axes=np.arange(16) % 2)


def recording_device(dtype=torch.float32):
    recorder = FrozenLaunches()
    gpu = Gpu(torch.device(KERNEL_DEVICE), dtype, submit=recorder.submit)
    return TritonDevice(gpu, lambda _: recorder), recorder


def test_a_replay_follows_which_segment_is_a_picture():
    device, recorder = recording_device()
    attention = Attention(HEADS, 0.2, CacheLayer(0, 0), rope=ROPE, sees_whole_picture=True)

    def stage(ops, x):
        return ops.self_attention(x, attention)

    texts = cached_segments(device, HEADS, (6, 6))
    first, second = (replace(text, bidirectional=True, coordinates=grid(2, 3)) for text in texts)
    for segments in (texts, [first, texts[1]], [texts[0], second], texts):
        qkv = qkv_for(attention, segments)
        got = run(device, stage, qkv, segments)
        np.testing.assert_allclose(got, attended(qkv, attention, segments), atol=2e-5)
    assert recorder.replays == 3


@pytest.mark.parametrize("depth", [pytest.param(0, marks=pytest.mark.exhaustive), 1])
def test_a_text_keeps_its_bits_in_a_pass_that_feeds_a_picture(depth):
    # So wide an MLP leaves a layer's result in parts, which DeepStack's zeros then add up.
    llama = RandomLlama("bfloat16", 2, width=32, inner=1024, heads=2, kv_heads=1, vocab_size=50)
    runner = llama.on(recording_device(torch.float16)[0])
    alone, beside, other = reserved_caches(runner, (3, 3, 5))
    rows = floats(4, (1 + depth) * llama.width)
    picture = Span(other, 0, [1] * 5, [], pictures=[PictureRun(range(1, 5), 2, rows=rows)])

    def logprobs(cache, *before):
        text = Span(cache, 0, [7, 8, 9], full_logprobs(runner, 3))
        return table(runner.submit([*before, text]).wait()[-1])

    np.testing.assert_array_equal(logprobs(beside, picture), logprobs(alone))


def test_an_encoder_uploads_its_tables_once_and_attends_in_two_launches(monkeypatch):
    launches = []
    device = TritonDevice(Gpu(torch.device("meta"), torch.bfloat16, submit=launches.append))
    attention = Attention(HEADS, 0.2, None, causal=False, rope=ROPE)
    segments = [Segment.of_encoder(count, grid(count, 1)) for count in (*range(1, 50), 4096)]
    qkv = qkv_for(attention, segments)
    upload = mock.Mock(wraps=kernel_ops.upload)
    monkeypatch.setattr(kernel_ops, "upload", upload)
    for _layer in range(3):
        with device.step() as step:
            step.run(lambda ops, x: ops.self_attention(x, attention), step.upload(qkv), segments)
        assert upload.call_count == 4  # slots, tiles, pages and angles
    assert len(launches) == 3 * 2
    assert launches[-1].arguments["partial_outputs"].numel() == len(qkv) * 2 * HEADS.dim
