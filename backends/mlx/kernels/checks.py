"""Runs the kernels against NumPy, and each row against itself in another batch.

No size is a multiple of a tile. Between them, the cases take each variant that MLX compiles for
the usual models.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import mlx.core as mx
import numpy as np
from numpy.typing import NDArray

from backends.cache.kinds import PAGE
from backends.mlx.device import MlxDevice
from backends.mlx.kernels.launch import Kernels, PageTables
from backends.mlx.matrix import Dense, Packed
from backends.mlx.ops import ACTIVATIONS, MlxOps
from backends.models.random_llama import RandomLlama, reserved_caches
from backends.models.runner import Runner
from backends.ops.protocol import Attention, Heads
from backends.protocol import SampledToken, SamplingParams, Span

# Of a row's length: twice the type's own precision, and for float32 what a long sum loses.
TOLERANCES = {"bfloat16": 2**-7, "float16": 2**-10, "float32": 2e-5}
LOGPROB_TOLERANCE = 0.1  # on average; those of unrelated rows differ by about 1

GROUP_OF_BITS = {2: 128, 3: 64, 4: 32, 5: 32, 6: 128, 8: 64}
ROW_RUNS = (slice(0, 1), slice(1, 4), slice(4, 11))  # one for each tile

HEAD_DIMS = (32, 64, 80, 128, 256)
SLOTS = (5, 2, 6, 0, 3)
# A row's position, first key and end key: three causal rows, one in a window, and a cross row.
EXTENTS = [(0, 0, 1), (5, 0, 6), (300, 0, 301), (300, 173, 301), (2, 0, 150)]
BIAS_REACH = 20

# MLX's sort, scan and logsumexp take other kernels for short rows, so the vocabulary is large.
LLAMA = RandomLlama("q4_k_m", layers=2, width=256, inner=512, heads=4, kv_heads=2, vocab_size=8203)
SEQUENCES = ((5, 81, 7, 4000, 9), (8202, 3, 3, 60), (17, 1))


@dataclass(frozen=True)
class Result:
    case: str
    error: float
    tolerance: float
    invariant: bool

    @property
    def accurate(self) -> bool:
        return self.error <= self.tolerance


def check_all(kernels: Kernels, dtype: str) -> Iterator[Result]:
    yield check_dense_product(kernels, dtype)
    for bits, group in GROUP_OF_BITS.items():
        yield check_packed_product(kernels, dtype, bits, group)
    yield check_mxfp4_product(kernels, dtype)
    for dim in HEAD_DIMS:
        yield check_attention(kernels, dtype, dim)
    for dim in (64, 128):
        yield check_attention(kernels, dtype, dim, has_bias=True)
    yield from check_activations(dtype)
    yield check_pass(kernels, dtype)


def check_dense_product(kernels: Kernels, dtype: str) -> Result:
    weights = _random((37, 1153), dtype, seed=1)
    return _check_product("product", kernels, dtype, Dense(weights), weights)


def check_packed_product(kernels: Kernels, dtype: str, bits: int, group: int) -> Result:
    codes, scales, biases = mx.quantize(_random((37, 1152), dtype, seed=1), group, bits)
    weights = mx.dequantize(
        codes, scales.astype(mx.float32), biases.astype(mx.float32), group, bits
    )
    part = Packed([codes, scales, biases], bits, group)
    return _check_product(f"{bits}-bit product", kernels, dtype, part, weights)


def check_mxfp4_product(kernels: Kernels, dtype: str) -> Result:
    codes, scales = mx.quantize(_random((37, 1152), dtype, seed=1), mode="mxfp4")[:2]
    weights = mx.dequantize(codes, scales, mode="mxfp4", dtype=mx.float32)
    part = Packed([codes, scales], bits=4, group=32, mode="mxfp4")
    return _check_product("mxfp4 product", kernels, dtype, part, weights)


def check_attention(kernels: Kernels, dtype: str, dim: int, *, has_bias: bool = False) -> Result:
    heads = Heads(query_heads=6, kv_heads=2, dim=dim)
    bias = _random((heads.query_heads, 2 * BIAS_REACH + 1), dtype, seed=1) if has_bias else None
    attention = Attention(heads, dim**-0.5, cache=None, position_bias=bias)
    queries = _random((len(EXTENTS), heads.query_heads, dim), dtype, seed=2)
    arena_shape = (1, heads.kv_heads, (max(SLOTS) + 1) * PAGE, dim)
    kv = [_random(arena_shape, dtype, seed) for seed in (3, 4)]

    def attend(rows: slice) -> mx.array:
        extents = [value for extent in EXTENTS[rows] for value in (*extent, 0)]
        return kernels.attend(queries[rows], kv, PageTables.of(extents, SLOTS), attention)

    together = attend(slice(None))
    apart = mx.concatenate([attend(slice(row, row + 1)) for row in range(len(EXTENTS))])
    case = f"attention {'with a bias ' if has_bias else ''}for heads of {dim}"
    return _result(case, dtype, _attention(queries, kv, attention), together, apart)


def check_activations(dtype: str) -> Iterator[Result]:
    """They are MLX's, but it compiles one kernel for a lone row's halves and another for more."""
    ops = MlxOps((), None, invariant=True)
    x = _random((3, 2 * 1153), dtype, seed=1)
    for name in ACTIVATIONS:
        together = ops.activate(x, name, gated=True)
        apart = mx.concatenate([ops.activate(row, name, gated=True) for row in mx.split(x, len(x))])
        invariant = np.array_equal(_numbers(together), _numbers(apart))
        yield Result(f"gated {name}", error=0, tolerance=0, invariant=invariant)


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
    x = _random((ROW_RUNS[-1].stop, weights.shape[1]), dtype, seed=2)
    apart = mx.concatenate([kernels.product(x[rows], part) for rows in ROW_RUNS])
    want = np.einsum("rd,cd->rc", _numbers(x), _numbers(weights))
    return _result(case, dtype, want, kernels.product(x, part), apart)


def _attention(
    queries: mx.array, kv: Sequence[mx.array], attention: Attention[mx.array]
) -> NDArray[np.float64]:
    repeats = attention.heads.query_heads // attention.heads.kv_heads
    keys, values = (_numbers(held[0]).repeat(repeats, 0) for held in kv)
    rows = []
    for query, (position, first, end) in zip(_numbers(queries), EXTENTS, strict=True):
        seen = np.arange(first, end)
        offsets = np.array(SLOTS)[seen // PAGE] * PAGE + seen % PAGE
        scores = np.einsum("hd,hkd->hk", query, keys[:, offsets]) * attention.scale
        if attention.position_bias is not None:
            columns = (seen - position).clip(-BIAS_REACH, BIAS_REACH) + BIAS_REACH
            scores += _numbers(attention.position_bias)[:, columns]
        weights = np.exp(scores - scores.max(1, keepdims=True))
        weights /= weights.sum(1, keepdims=True)
        rows.append(np.einsum("hk,hkd->hd", weights, values[:, offsets]))
    return np.stack(rows)


def _result(
    case: str, dtype: str, want: NDArray[Any], together: mx.array, apart: mx.array
) -> Result:
    got = _numbers(together)
    errors = np.linalg.norm(got - want, axis=-1) / np.linalg.norm(want, axis=-1)
    invariant = np.array_equal(got, _numbers(apart))
    return Result(case, float(errors.max()), TOLERANCES[dtype], invariant)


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


def _random(shape: tuple[int, ...], dtype: str, seed: int) -> mx.array:
    values = np.random.default_rng(seed).standard_normal(shape, np.float32)
    return mx.array(values).astype(getattr(mx, dtype))


def _numbers(array: mx.array) -> NDArray[np.float64]:
    return np.array(array.astype(mx.float32), np.float64)
