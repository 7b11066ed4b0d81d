"""Runs the kernels against NumPy, and each row against itself in another batch.

No size is a multiple of a tile. Between them, the cases take each variant that MLX compiles for
the usual models.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import mlx.core as mx
import numpy as np
from numpy.typing import NDArray

from backends.cache.kinds import PAGE
from backends.mlx.activations import ACTIVATIONS, activate_gated
from backends.mlx.device import MlxDevice
from backends.mlx.kernels.comparison import Result, compared, numbers, random_array
from backends.mlx.kernels.expert_checks import check_experts
from backends.mlx.kernels.launch import Kernels, PageTables
from backends.mlx.kernels.recurrent_checks import check_recurrence
from backends.mlx.matrix import Dense, Packed
from backends.mlx.ops import MlxOps
from backends.models.random_llama import RandomLlama, reserved_caches
from backends.models.runner import Runner
from backends.ops.protocol import Attention, ClampedSwiglu, Heads
from backends.protocol import SampledToken, SamplingParams, Span

LOGPROB_TOLERANCE = 0.1  # on average; those of unrelated rows differ by about 1

GROUP_OF_BITS = {2: 128, 3: 64, 4: 32, 5: 32, 6: 128, 8: 64}
ROW_RUNS = (slice(0, 1), slice(1, 4), slice(4, 11))  # one for each tile

HEAD_DIMS = (32, 64, 80, 128, 256, 512)
SLOTS = (5, 2, 6, 0, 3)
# A row's position, first key and end key: three causal rows, one in a window, and a cross row.
EXTENTS = [(0, 0, 1), (5, 0, 6), (300, 0, 301), (300, 173, 301), (2, 0, 150)]
BIAS_REACH = 20

# MLX's sort, scan and logsumexp take other kernels for short rows, so the vocabulary is large.
LLAMA = RandomLlama("q4_k_m", layers=2, width=256, inner=512, heads=4, kv_heads=2, vocab_size=8203)
SEQUENCES = ((5, 81, 7, 4000, 9), (8202, 3, 3, 60), (17, 1))


def check_all(kernels: Kernels, dtype: str) -> Iterator[Result]:
    yield check_dense_product(kernels, dtype)
    for bits, group in GROUP_OF_BITS.items():
        yield check_packed_product(kernels, dtype, bits, group)
    yield check_mxfp4_product(kernels, dtype)
    for dim in HEAD_DIMS:
        yield check_attention(kernels, dtype, dim)
    for dim in (64, 128):
        yield check_attention(kernels, dtype, dim, has_bias=True)
    yield check_attention(kernels, dtype, 64, has_sinks=True)
    yield from check_experts(kernels, dtype)
    yield from check_recurrence(kernels, dtype)
    yield from check_activations(dtype)
    yield check_pass(kernels, dtype)


def check_dense_product(kernels: Kernels, dtype: str) -> Result:
    weights = random_array((37, 1153), dtype, seed=1)
    return _check_product("product", kernels, dtype, Dense(weights), weights)


def check_packed_product(kernels: Kernels, dtype: str, bits: int, group: int) -> Result:
    codes, scales, biases = mx.quantize(random_array((37, 1152), dtype, seed=1), group, bits)
    weights = mx.dequantize(
        codes, scales.astype(mx.float32), biases.astype(mx.float32), group, bits
    )
    part = Packed([codes, scales, biases], bits, group)
    return _check_product(f"{bits}-bit product", kernels, dtype, part, weights)


def check_mxfp4_product(kernels: Kernels, dtype: str) -> Result:
    codes, scales = mx.quantize(random_array((37, 1152), dtype, seed=1), mode="mxfp4")[:2]
    weights = mx.dequantize(codes, scales, mode="mxfp4", dtype=mx.float32)
    part = Packed([codes, scales], bits=4, group=32, mode="mxfp4")
    return _check_product("mxfp4 product", kernels, dtype, part, weights)


def check_attention(
    kernels: Kernels, dtype: str, dim: int, *, has_bias: bool = False, has_sinks: bool = False
) -> Result:
    heads = Heads(query_heads=6, kv_heads=2, dim=dim)
    bias_shape = (heads.query_heads, 2 * BIAS_REACH + 1)
    bias = random_array(bias_shape, dtype, seed=1) if has_bias else None
    sinks = random_array((heads.query_heads,), dtype, seed=5) if has_sinks else None
    attention = Attention(heads, dim**-0.5, cache=None, position_bias=bias, sinks=sinks)
    queries = random_array((len(EXTENTS), heads.query_heads, dim), dtype, seed=2)
    arena_shape = (1, heads.kv_heads, (max(SLOTS) + 1) * PAGE, dim)
    kv = [random_array(arena_shape, dtype, seed) for seed in (3, 4)]

    def attend(rows: slice) -> mx.array:
        extents = [value for extent in EXTENTS[rows] for value in (*extent, 0)]
        return kernels.attend(queries[rows], kv, PageTables.of(extents, SLOTS), attention)

    together = attend(slice(None))
    apart = mx.concatenate([attend(slice(row, row + 1)) for row in range(len(EXTENTS))])
    extras = "with a bias " * has_bias + "with sinks " * has_sinks
    case = f"attention {extras}for heads of {dim}"
    return compared(case, dtype, _attention(queries, kv, attention), together, apart)


def check_activations(dtype: str) -> Iterator[Result]:
    """They are MLX's, but it compiles one kernel for a lone row's halves and another for more."""
    ops = MlxOps((), [], None, invariant=True)
    cases: dict[str, Callable[[mx.array], mx.array]] = {
        f"gated {name}": partial(ops.activate, activation=name, gated=True) for name in ACTIVATIONS
    }
    cases["gate for each head"] = lambda x: ops.gate(x, x[:, :2], "sigmoid")
    cases["clamped SwiGLU"] = lambda x: activate_gated(x, -x, ClampedSwiglu(1.702, 2.0))
    x = random_array((3, 2 * 1153), dtype, seed=1)
    for case, activate in cases.items():
        apart = mx.concatenate([activate(row) for row in mx.split(x, len(x))])
        invariant = np.array_equal(numbers(activate(x)), numbers(apart))
        yield Result(case, error=0, tolerance=0, invariant=invariant)


def check_pass(kernels: Kernels, dtype: str) -> Result:
    """A whole model, since invariance also rests on MLX's norm, RoPE, activation and sampling."""
    stock = _in_one_pass(LLAMA.on(MlxDevice("trial", dtype)))
    runner = LLAMA.on(MlxDevice("trial", dtype, kernels))
    together = _in_one_pass(runner)
    error = float(np.abs(_logprobs(together) - _logprobs(stock)).mean())
    return Result("whole pass", error, LOGPROB_TOLERANCE, together == _token_by_token(runner))


def _check_product(
    case: str, kernels: Kernels, dtype: str, part: Dense | Packed, weights: mx.array
) -> Result:
    x = random_array((ROW_RUNS[-1].stop, weights.shape[1]), dtype, seed=2)
    apart = mx.concatenate([kernels.product(x[rows], part) for rows in ROW_RUNS])
    want = np.einsum("rd,cd->rc", numbers(x), numbers(weights))
    return compared(case, dtype, want, kernels.product(x, part), apart)


def _attention(
    queries: mx.array, kv: Sequence[mx.array], attention: Attention[mx.array]
) -> NDArray[np.float64]:
    repeats = attention.heads.query_heads // attention.heads.kv_heads
    keys, values = (numbers(held[0]).repeat(repeats, 0) for held in kv)
    rows = []
    for query, (position, first, end) in zip(numbers(queries), EXTENTS, strict=True):
        seen = np.arange(first, end)
        offsets = np.array(SLOTS)[seen // PAGE] * PAGE + seen % PAGE
        scores = np.einsum("hd,hkd->hk", query, keys[:, offsets]) * attention.scale
        if attention.position_bias is not None:
            columns = (seen - position).clip(-BIAS_REACH, BIAS_REACH) + BIAS_REACH
            scores += numbers(attention.position_bias)[:, columns]
        total = np.logaddexp.reduce(scores, 1)
        if attention.sinks is not None:
            total = np.logaddexp(total, numbers(attention.sinks))
        weights = np.exp(scores - total[:, None])
        rows.append(np.einsum("hk,hkd->hd", weights, values[:, offsets]))
    return np.stack(rows)


def _in_one_pass(runner: Runner) -> list[SampledToken]:
    caches = reserved_caches(runner, list(map(len, SEQUENCES)))
    invariant = runner.info.supports_invariant_spans
    spans = [
        Span(cache, 0, tokens, [_params()] * len(tokens), invariant)
        for cache, tokens in zip(caches, SEQUENCES, strict=True)
    ]
    return [sampled for answers in runner.submit(spans).wait() for sampled in answers]


def _token_by_token(runner: Runner) -> list[SampledToken]:
    caches = reserved_caches(runner, list(map(len, SEQUENCES)))
    sampled = []
    for cache, tokens in zip(caches, SEQUENCES, strict=True):
        for position, token in enumerate(tokens):
            span = Span(cache, position, [token], [_params()], invariant=True)
            sampled += runner.submit([span]).wait()[0]
    return sampled


def _params() -> SamplingParams:
    return SamplingParams(temperature=0.8, top_p=0.9, draw=0.6, logprobs=LLAMA.vocab_size)


def _logprobs(rows: Sequence[SampledToken]) -> NDArray[np.float64]:
    return np.array([[logprob for _, logprob in sorted(row.alternatives)] for row in rows])
