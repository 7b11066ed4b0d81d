"""What encoders and pictures ask of a device, against NumPy in float64."""

import math
from dataclasses import replace

import numpy as np
import pytest

from backends.checkpoint.random_tensors import float_tensor
from backends.ops import uncached
from backends.ops.protocol import Attention, CacheLayer, Heads, LayerNorm, Segment
from backends.ops.rope import Rope
from tests.support.encoder_ops import (
    attended,
    cached_segments,
    device_for,
    floats,
    grid,
    qkv_for,
    run,
)
from tests.support.hardware import BACKENDS

DEVICES = list(dict.fromkeys([*BACKENDS, "triton"]))
LIBRARIES = [on for on in DEVICES if on not in ("cpu", "triton")]
SMALL = Heads(2, 1, 32)
pytestmark = pytest.mark.filterwarnings("ignore:invalid value:RuntimeWarning")  # the interpreter's
on_each_device = pytest.mark.parametrize("on", DEVICES)


def assert_attends(device, attention, segments, tolerance=2e-5):
    qkv = qkv_for(attention, segments)
    got = run(device, lambda ops, x: ops.self_attention(x, attention), qkv, segments)
    np.testing.assert_allclose(got, attended(qkv, attention, segments), atol=tolerance)


def layer_normed(x, weight, bias):
    centred = x - x.mean(1, keepdims=True, dtype=np.float64)
    return centred / np.sqrt(centred.var(1, keepdims=True) + 1e-6) * weight + bias


@on_each_device
@pytest.mark.parametrize("width", [72, 4304])
def test_layer_norm_keeps_its_precision_under_a_large_mean(on, width):
    device = device_for(on)
    x = floats(5, width + 16) + 100
    weight, bias = floats(2, width, seed=1)
    norm = LayerNorm(device.vector(weight), device.vector(bias), 1e-6)
    got = run(device, lambda ops, x: ops.layer_norm(ops.columns(x, 16, 16 + width), norm), x)
    np.testing.assert_allclose(got, layer_normed(x[:, 16:], weight, bias), atol=5e-4)


@pytest.mark.parametrize("on", [on for on in DEVICES if on != "cpu"])
def test_layer_norm_adds_in_float32_what_would_overflow_in_float16(on):
    device = device_for(on, "float16")
    x = (floats(3, 1152) * 300 + 200).astype(np.float16).astype(np.float32)
    weight, bias = floats(2, 1152, seed=1)
    norm = LayerNorm(device.vector(weight), device.vector(bias), 1e-6)
    got = run(device, lambda ops, x: ops.layer_norm(x, norm), x)
    np.testing.assert_allclose(got, layer_normed(x, weight, bias), atol=1e-2)


@on_each_device
@pytest.mark.parametrize("gated", [False, True])
def test_gelu_is_the_exact_one(on, gated):
    x = 3 * floats(3, 4304)
    got = run(device_for(on), lambda ops, x: ops.activate(x, "gelu", gated=gated), x)
    want = x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2
    if gated:
        want = want[:, :2152] * x[:, 2152:]
    np.testing.assert_allclose(got, want, atol=2e-5)  # the form with tanh is 5e-4 away


@on_each_device
@pytest.mark.parametrize("bounds", [(-0.5, 1.25), (0.5, math.inf), (-1e30, 0.25)])
def test_clamp_takes_any_bounds_and_lets_a_nan_through(on, bounds):
    x = floats(3, 72).astype(np.float16).astype(np.float32)
    x[1, 5] = np.nan
    device = device_for(on, "float32" if on == "cpu" else "float16")
    got = run(device, lambda ops, x: ops.clamp(x, *bounds), x)
    np.testing.assert_array_equal(got, x.clip(*bounds))


@on_each_device
def test_rows_outlive_their_step_and_the_steps_between(on):
    device = device_for(on)
    x = floats(7, 1024)
    weights = floats(32, 1024, seed=1) / 32  # so many inputs that Triton leaves the sum in parts
    matrix = device.matrix([float_tensor(weights)])

    def product(rows):
        with device.step() as step:
            segments = [Segment.of_encoder(len(rows))]
            out = step.run(lambda ops, x: ops.linear(x, matrix), step.upload(rows), segments)
            step.wait(out)
        return out

    kept = product(x)
    product(-x)
    with device.step() as step:
        got = step.download(step.run(lambda ops, x: ops.scale(x, 2), step.take(kept, [6, 0])))
    np.testing.assert_allclose(got, 2 * x[[6, 0]].astype(np.float64) @ weights.T, atol=2e-5)


@on_each_device
def test_put_replaces_only_its_rows_and_a_download_is_the_callers_own(on):
    device = device_for(on)
    table = floats(9, 32)
    pictures = floats(2, 80, seed=1)
    with device.step() as step:
        x = step.embed(device.matrix([float_tensor(table)]), [8, 1, 1, 3])
        x = step.put(x, [2, 0], pictures[:, :32])
        x = step.join([x, step.upload(pictures[:, 32:].repeat(2, 0))])
        x = step.run(lambda ops, x: ops.columns(x, 16, 48), x)
        first = step.download(x)
        assert first.dtype == np.float32
        assert first.flags.c_contiguous
        first[:] = 0
        got = step.download(x)
    want = np.stack([pictures[1, :32], table[1], pictures[0, :32], table[3]])
    np.testing.assert_array_equal(got, np.hstack([want[:, 16:], pictures[[0, 0, 1, 1], 32:48]]))


@on_each_device
@pytest.mark.parametrize(
    ("heads", "causal", "window", "counts"),
    [
        (Heads(2, 2, 32), False, None, (5, 1, 70, 5, 9)),
        (Heads(2, 2, 72), False, None, (20, 20)),
        (Heads(2, 1, 64), True, None, (9, 70, 1)),
        (SMALL, False, 5, (3, 5, 6, 270)),
        (SMALL, True, 5, (5, 6, 258)),
    ],
)
def test_an_encoders_rows_see_only_their_own_segment(on, heads, causal, window, counts):
    attention = Attention(heads, heads.dim**-0.5, None, causal, window)
    assert_attends(device_for(on), attention, [Segment.of_encoder(count) for count in counts])


@pytest.mark.parametrize("on", LIBRARIES)
@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("window", [None, 1, 12])
def test_a_pass_that_is_cut_into_many_calls_is_still_right(on, causal, window, monkeypatch):
    monkeypatch.setattr(uncached, "MAX_SCORES", 400)
    monkeypatch.setattr(uncached, "WINDOW_ROWS", 8)
    segments = [Segment.of_encoder(count) for count in (3, 41, 12, 13, 1, 4, 25)]
    assert_attends(device_for(on), Attention(SMALL, 0.2, None, causal, window), segments)


@on_each_device
def test_a_text_of_nans_spoils_no_other(on):
    attention = Attention(SMALL, 0.2, None, causal=False)
    segments = [Segment.of_encoder(count) for count in (3, 9, 4)]
    qkv = qkv_for(attention, segments)
    want = attended(qkv, attention, segments)
    qkv[3:12] = want[3:12] = np.nan
    got = run(device_for(on), lambda ops, x: ops.self_attention(x, attention), qkv, segments)
    np.testing.assert_allclose(got, want, atol=2e-5)


@on_each_device
def test_a_tower_turns_each_pair_by_its_own_axis(on):
    rope = Rope(np.geomspace(1, 0.1, 36, dtype=np.float32), axes=np.arange(36) // 18)
    attention = Attention(Heads(2, 2, 72), 0.2, None, causal=False, rope=rope)
    segments = [Segment.of_encoder(12, grid(3, 4)), Segment.of_encoder(10, grid(5, 2))]
    assert_attends(device_for(on), attention, segments)


@on_each_device
def test_a_decoder_mixes_a_grid_with_shifted_and_plain_text(on):
    device = device_for(on)
    rope = Rope(np.geomspace(1, 0.1, 12, dtype=np.float32), scale=1.1, axes=np.arange(12) % 3)
    attention = Attention(SMALL, 0.2, CacheLayer(0, 0), rope=rope)
    plain, picture, shifted = cached_segments(device, SMALL, (5, 9, 3))
    on_grid = np.hstack([np.zeros((6, 1), np.int32), grid(2, 3)])
    after = np.arange(3, 6, dtype=np.int32)[:, None].repeat(3, 1)
    picture = replace(picture, coordinates=np.vstack([on_grid, after]))
    assert_attends(device, attention, [plain, picture, replace(shifted, coordinates=2 * after)])


@on_each_device
@pytest.mark.parametrize(("sees", "window"), [(True, None), (True, 6), (False, None)])
def test_only_a_picture_looks_ahead_and_only_on_layers_that_let_it(on, sees, window):
    device = device_for(on)
    attention = Attention(SMALL, 0.2, CacheLayer(0, 0), window=window, sees_whole_picture=sees)
    text, whole = cached_segments(device, SMALL, (9, 80))
    before = replace(whole, count=10)
    picture = replace(whole, position=10, count=70, bidirectional=True)
    qkv = qkv_for(attention, [before, picture, text])

    def stage(ops, x):
        return ops.self_attention(x, attention)

    got = [run(device, stage, qkv[:10], [before]), run(device, stage, qkv[10:], [picture, text])]
    want = attended(qkv, attention, [before, picture, text])
    np.testing.assert_allclose(np.vstack(got), want, atol=2e-5)


@on_each_device
def test_kept_tables_serve_only_the_pass_that_they_were_built_for(on):
    rope = Rope(np.geomspace(1, 0.1, 16, dtype=np.float32))
    first, short, long = (Segment.of_encoder(count) for count in (4, 2, 7))
    for segments in ([first, short, long], [first, long, short], [first, long, short]):
        for window in (None, 3):
            attention = Attention(SMALL, 0.2, None, causal=False, window=window, rope=rope)
            assert_attends(device_for(on), attention, segments)


def test_many_short_texts_share_a_few_calls():
    counts = np.random.default_rng(0).integers(5, 200, 100)
    segments = [Segment.of_encoder(count) for count in counts.tolist()]
    batches = uncached.padded_batches(segments, Attention(SMALL, 1, None, False), fused=True)
    assert len(batches) <= 3


@pytest.mark.parametrize("causal", [False, True])
def test_a_long_segment_has_no_mask_or_scores_of_rows_by_rows(causal):
    def batches(window, *, fused):
        attention = Attention(SMALL, 1, None, causal, window)
        return uncached.padded_batches([Segment.of_encoder(16384)], attention, fused=fused)

    def scores(batch):
        return batch.query_rows().size * batch.key_rows().shape[1]

    (whole,) = batches(None, fused=True)
    assert whole.is_causal if causal else not whole.hides_real_keys
    assert sum(map(scores, batches(257, fused=True))) <= 16384 * 768
    assert max(map(scores, batches(None, fused=False))) <= uncached.MAX_SCORES
