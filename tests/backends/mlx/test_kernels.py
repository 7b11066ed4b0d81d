"""The Metal kernels: on Metal if there is one, and otherwise compiled by g++."""

from dataclasses import replace

import numpy as np
import pytest

from backends.ops.protocol import Routing
from tests.support.checkpoints import reference_logprobs, reference_model
from tests.support.contract import Feed, load, random_tokens, step_together, table

mx = pytest.importorskip("mlx.core")
checks = pytest.importorskip("backends.mlx.kernels.checks")
expert_checks = pytest.importorskip("backends.mlx.kernels.expert_checks")
recurrent_checks = pytest.importorskip("backends.mlx.kernels.recurrent_checks")

SEQUENCES = [random_tokens(length, seed=length) for length in (90, 7, 70)]
FAMILIES = ["llama3", "qwen2", "qwen3", "gemma3", "phi4mini", "t5"]
FAMILIES += ["qwen3.5-moe", "gemma4", "gpt-oss", "lfm2-moe", "ministral3"]


def failures(results):
    return [result for result in results if not (result.accurate and result.invariant)]


def test_each_kernel_is_right_and_invariant_in_float32(kernels_with):
    results = list(checks.check_all(kernels_with(), "float32"))
    assert len(results) > 10
    assert failures(results) == []


def test_each_kernel_is_right_and_invariant_in_float16(kernels_with):
    kernels = kernels_with()
    results = [
        checks.check_dense_product(kernels, "float16"),
        checks.check_packed_product(kernels, "float16", bits=5, group=64),
        checks.check_attention(kernels, "float16", dim=96, has_bias=True),
        checks.check_attention(kernels, "float16", dim=512),
        checks.check_attention(kernels, "float16", dim=256, has_sinks=True),
        expert_checks.check_mix(kernels, "float16", has_residual=True),
        recurrent_checks.check_convolution(kernels, "float16", 2, "sigmoid", has_bias=True),
        recurrent_checks.check_delta_rule(kernels, "float16", tiled=False),
    ]
    assert failures(results) == []


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("threadgroup_barrier(mem_flags::mem_threadgroup);", ""),
        ("key = first_key + split", "key = split"),
        ("clamp(key - position,", "clamp(position - key,"),
        ("head / (heads / key_heads)", "head % key_heads"),
    ],
)
def test_the_checks_expose_wrong_attention(kernels_with, old, new):
    assert not checks.check_attention(kernels_with(old, new), "float32", 64, has_bias=True).accurate


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("is_left && rank > best_rank", "is_left && rank >= best_rank"),
        ("int(chosen[thread_position_in_grid.z])", "int(chosen[0])"),
    ],
)
def test_the_checks_expose_wrong_experts(kernels_with, old, new):
    results = expert_checks.check_experts(kernels_with(old, new), "float32")
    assert any(not result.accurate for result in results)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("step == first_tentative_step", "step == end_step"),
        ("INPUT(next_sources[row], column)", "INPUT(row, column)"),
        ("next_sources[row - rows]", "row - rows"),
    ],
)
def test_the_checks_expose_a_state_that_is_kept_wrongly(kernels_with, old, new):
    results = recurrent_checks.check_recurrence(kernels_with(old, new), "float32")
    assert any(not result.accurate for result in results)


@pytest.mark.parametrize("scores", ["softmax", "sigmoid"])
def test_a_row_of_nan_chooses_experts_that_exist(kernels_with, scores):
    chosen, weights = kernels_with().route(mx.full((2, 40), mx.nan), Routing(40, 4, scores))
    assert chosen.max() < 40
    assert mx.isnan(weights).all()


def test_the_checks_expose_a_product_that_rounds_by_the_batch(kernels_with):
    by_tile = kernels_with("int RUN = 4", "int RUN = ROWS")
    result = checks.check_dense_product(by_tile, "float32")
    assert result.accurate
    assert not result.invariant


def test_the_checks_expose_a_stock_op_that_rounds_by_the_batch(kernels_with, monkeypatch):
    norm = mx.fast.rms_norm
    monkeypatch.setattr(mx.fast, "rms_norm", lambda x, *a: norm(x, *a) * (1 + len(x) * 1e-6))
    result = checks.check_pass(kernels_with(), "float32")
    assert result.accurate
    assert not result.invariant


def test_the_checks_expose_another_familys_activation_that_rounds_by_the_batch(monkeypatch):
    from backends.mlx import activations

    gated = activations._gated

    def by_the_batch(gate, up, name):
        return gated(gate, up, name) * (1 + len(up) * 1e-6 * (name == "gelu_tanh"))

    monkeypatch.setattr(activations, "_gated", by_the_batch)
    (failure,) = failures(checks.check_activations("float32"))
    assert "gelu_tanh" in failure.case


@pytest.mark.skipif(mx.metal.is_available(), reason="a GPU does not check bounds")
def test_a_read_past_the_edge_is_caught(kernels_with):
    unclamped = kernels_with("min(first_row + r, rows - 1)", "first_row + r")
    with pytest.raises(RuntimeError, match="out of bounds"):
        checks.check_dense_product(unclamped, "float32")


def fed_together(backend):
    feeds = [Feed(backend, tokens) for tokens in SEQUENCES]
    for counts in ((60, 1, 3), (3, 1, 60), (1, 1, 1), (1, 3, 1), (25, 1, 5)):
        step_together(*zip(feeds, counts, strict=True))
    return feeds


@pytest.mark.parametrize("family", FAMILIES)
def test_streams_that_share_the_attention_kernel_equal_transformers(tiny, on_kernels, family):
    reference = reference_model(tiny(family))
    for feed, source in zip(fed_together(load(tiny(family), on="mlx")), SEQUENCES, strict=True):
        want = reference_logprobs(reference, feed.tokens, source=source)
        np.testing.assert_allclose(table(feed.choices), want, atol=2e-4, rtol=0)


@pytest.mark.parametrize(
    ("family", "quantize"),
    [*((family, None) for family in FAMILIES), ("qwen3", "q8"), ("gemma4-moe", "q8")],
)
def test_invariant_spans_are_right_and_equal_alone_bit_for_bit(tiny, on_kernels, family, quantize):
    def started(tokens):
        """As in the engine, a first pass runs alone on the stock ops. An encoder needs that."""
        feed = Feed(backend, tokens)
        feed.run(1)
        span = feed.span
        feed.span = lambda count: replace(span(count), invariant=True)
        return feed

    backend = load(tiny(family), on="mlx", quantize=quantize)
    feeds = list(map(started, SEQUENCES))
    for counts in ((59, 1, 2), (3, 1, 60), (1, 1, 1), (26, 3, 6)):
        step_together(*zip(feeds, counts, strict=True))
    for feed, tokens in zip(feeds, SEQUENCES, strict=True):
        np.testing.assert_array_equal(table(feed.choices), started(tokens).run(1, 1, 200))
        np.testing.assert_allclose(table(feed.choices), Feed(backend, tokens).run(), atol=2e-4)


def test_a_short_fixed_chunk_has_the_same_bits_wherever_its_pages_lie(tiny, on_kernels):
    backend = load(tiny("llama"), on="mlx")
    in_a_row = Feed(backend, SEQUENCES[2])
    in_a_row.run(64, 6)
    apart = Feed(backend, SEQUENCES[2])
    apart.run(64)
    between = Feed(backend, SEQUENCES[1])
    between.run()
    np.testing.assert_array_equal(apart.run(6), table(in_a_row.choices))

    def gap(feed):
        first, second = feed.cache.tables[0].store.slots(feed.cache.page_ids(0, 0, 2))
        return second - first

    assert gap(in_a_row) == 1 != gap(apart)
