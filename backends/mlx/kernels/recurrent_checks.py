"""Runs the recurrent ops against NumPy: in shared passes with drafts, and alone in one pass."""

from collections.abc import Callable, Iterator, Sequence

import mlx.core as mx
import numpy as np
from numpy.typing import NDArray

from backends.cache.kinds import MAX_TENTATIVE
from backends.cache.kv_cache import KvCache
from backends.cache.pool import PagePool
from backends.mlx.kernels.comparison import Result, compared, numbers, random_array, sigmoid
from backends.mlx.kernels.launch import Kernels
from backends.mlx.recurrent import BatchRecurrence
from backends.ops.protocol import Activation, Convolution, DeltaRule, Segment, StateArray

LENGTH = 21
# In each pass, each of two sequences is fed so many right rows, then so many wrong ones, and so
# many of its last positions are tentative.
PASSES = (
    ((11, 0, 0), (1, 2, 3)),
    ((1, 0, 1), (4, 5, 8)),
    ((1, 0, 1), (1, 0, 4)),
    ((1, 8, 8), (1, 0, 0)),
    ((7, 0, 0), (14, 0, 2)),
)

_Op = Callable[[BatchRecurrence, mx.array], mx.array]
_Reference = Callable[[NDArray[np.float64]], NDArray[np.float64]]


def check_recurrence(kernels: Kernels, dtype: str) -> Iterator[Result]:
    yield check_convolution(kernels, dtype, 4, "silu", has_bias=False)
    yield check_convolution(kernels, dtype, 3, "identity", has_bias=False)
    yield check_convolution(kernels, dtype, 7, "identity", has_bias=True)
    yield check_delta_rule(kernels, dtype, tiled=False)
    yield check_delta_rule(kernels, dtype, tiled=True)


def check_convolution(
    kernels: Kernels | None, dtype: str, taps: int, activation: Activation, *, has_bias: bool
) -> Result:
    width = 75
    weight = random_array((taps, width), "float32", seed=1)
    bias = random_array((width,), "float32", seed=2)
    history = StateArray(0, 0, 0, (MAX_TENTATIVE + taps - 1, width))
    convolution = Convolution(taps, weight, bias if has_bias else None, activation, history)

    def reference(x: NDArray[np.float64]) -> NDArray[np.float64]:
        padded = np.pad(x, [(taps - 1, 0), (0, 0)])
        windows = np.lib.stride_tricks.sliding_window_view(padded, taps, 0)
        sums = np.einsum("rct,tc->rc", windows, numbers(weight)) + has_bias * numbers(bias)
        activated = {"silu": sums * sigmoid(sums), "sigmoid": sigmoid(sums), "identity": sums}
        return np.asarray(activated[activation])

    def op(recurrence: BatchRecurrence, x: mx.array) -> mx.array:
        return recurrence.convolve(x, convolution)

    return _check(f"convolution of {taps} taps", kernels, dtype, op, [history], reference)


def check_delta_rule(kernels: Kernels | None, dtype: str, *, tiled: bool) -> Result:
    key_heads = 2
    heads = 8
    key_dim = 128
    value_dim = 32
    first_b = 2 * key_heads * key_dim + heads * value_dim
    state = StateArray(0, 0, 0, (heads, key_dim, value_dim))
    journal = StateArray(0, 1, state.size, (MAX_TENTATIVE, first_b + 2 * heads))
    rates = -mx.exp(random_array((heads,), "float32", seed=1) - 2)
    time_bias = random_array((heads,), "float32", seed=2)
    rule = DeltaRule(key_heads, heads, key_dim, value_dim, tiled, rates, time_bias, state, journal)

    def op(recurrence: BatchRecurrence, x: mx.array) -> mx.array:
        return recurrence.delta_rule(x[:, :first_b], x[:, first_b:], rule)

    case = "delta rule with tiled heads" if tiled else "delta rule"
    return _check(case, kernels, dtype, op, [state, journal], lambda x: _delta_rule(x, rule))


def _delta_rule(x: NDArray[np.float64], rule: DeltaRule[mx.array]) -> NDArray[np.float64]:
    heads = np.arange(rule.value_heads)
    sharers = rule.value_heads // rule.key_heads
    key_heads = heads % rule.key_heads if rule.tiled else heads // sharers
    cuts = np.cumsum([2 * rule.key_heads * rule.key_dim, len(heads) * rule.value_dim, len(heads)])
    state = np.zeros(rule.state.shape)
    results = []
    for row in x:
        qk, v, b, a = np.split(row, cuts)
        qk = qk.reshape(2, rule.key_heads, -1)[:, key_heads]
        q, k = qk / np.sqrt((qk**2).sum(2, keepdims=True) + rule.NORM_EPSILON)
        softplus = np.logaddexp(a + numbers(rule.time_bias), 0)
        state *= np.exp(numbers(rule.decay_rates) * softplus)[:, None, None]
        errors = v.reshape(len(heads), -1) - np.einsum("hk,hkv->hv", k, state)
        state += np.einsum("hk,h,hv->hkv", k, sigmoid(b), errors)
        results.append(np.einsum("hk,hkv->hv", q, state).ravel() * rule.key_dim**-0.5)
    return np.stack(results)


def _check(
    case: str,
    kernels: Kernels | None,
    dtype: str,
    op: _Op,
    arrays: Sequence[StateArray],
    reference: _Reference,
) -> Result:
    """The last of the arrays is a ring of the op's inputs."""
    sequences = [random_array((LENGTH, arrays[-1].shape[1]), dtype, seed) for seed in (3, 4)]
    want = np.concatenate([reference(numbers(sequence)) for sequence in sequences])
    together = _fed(kernels, op, arrays, sequences, PASSES)
    apart = [_fed(kernels, op, arrays, [sequence], [[(LENGTH, 0, 0)]]) for sequence in sequences]
    return compared(case, dtype, want, together, mx.concatenate(apart))


def _fed(
    kernels: Kernels | None,
    op: _Op,
    arrays: Sequence[StateArray],
    sequences: Sequence[mx.array],
    passes: Sequence[Sequence[tuple[int, int, int]]],
) -> mx.array:
    """The results for the right rows, sequence after sequence."""
    states = [mx.zeros((len(sequences), *array.shape)) for array in arrays]
    no_cache = KvCache(PagePool(0), (), (), 0)
    positions = [0] * len(sequences)
    settled = [0] * len(sequences)
    results: list[list[mx.array]] = [[] for _ in sequences]
    for feeds in passes:
        segments = []
        rows: list[mx.array] = []
        for index, (right, wrong, tentative) in enumerate(feeds):
            position = positions[index]
            replayed = position - settled[index]
            segments.append(Segment(no_cache, position, right + wrong, True, replayed, tentative))
            rows += sequences[index][position : position + right], -sequences[index][:wrong]
        out = op(BatchRecurrence(segments, states, kernels), mx.concatenate(rows))
        for index, (right, wrong, _) in enumerate(feeds):
            results[index].append(out[:right])
            out = out[right + wrong :]
            positions[index] += right
            settled[index] = segments[index].state_end
    return mx.concatenate([part for own in results for part in own])
