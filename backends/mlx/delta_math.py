"""The gated delta rule on MLX's stock ops, in float32.

An input row holds q, k, v, b and a. On MLX a state is S transposed, [value heads, value_dim,
key_dim], so that the lanes of our kernel read neighbouring floats.
"""

from dataclasses import dataclass
from functools import partial

import mlx.core as mx
import numpy as np

from backends.ops.protocol import DeltaRule

CHUNK = 64  # positions that are taken in at once


@dataclass(frozen=True)
class DeltaInputs:
    """Each is [rows, *head axes, width]. Along the head axes, key heads broadcast to values'."""

    queries: mx.array  # like the keys, of the length sqrt(key_dim)
    keys: mx.array
    values: mx.array
    strengths: mx.array
    log_decays: mx.array

    @classmethod
    def of(cls, inputs: mx.array, rule: DeltaRule[mx.array]) -> "DeltaInputs":
        rows = len(inputs)
        heads = head_axes(rule)
        key_heads = (1, rule.key_heads) if rule.tiled else (rule.key_heads, 1)
        first_value = 2 * rule.key_heads * rule.key_dim
        first_b = first_value + rule.value_heads * rule.value_dim
        qk, v, ba = mx.split(inputs, [first_value, first_b], 1)
        qk = qk.reshape(rows, 2, *key_heads, rule.key_dim)
        qk = mx.fast.rms_norm(qk, None, rule.NORM_EPSILON / rule.key_dim)
        is_b = mx.array([[True], [False]])
        gates = _gates(ba.reshape(rows, 2, -1), is_b, rule.decay_rates, rule.time_bias)
        return cls(
            queries=qk[:, 0],
            keys=qk[:, 1],
            values=v.reshape(rows, *heads, rule.value_dim),
            strengths=gates[:, 0].reshape(rows, *heads, 1),
            log_decays=gates[:, 1].reshape(rows, *heads, 1),
        )


def head_axes(rule: DeltaRule[mx.array]) -> tuple[int, int]:
    sharers = rule.value_heads // rule.key_heads
    return (sharers, rule.key_heads) if rule.tiled else (rule.key_heads, sharers)


def take_in_one(states: mx.array, inputs: DeltaInputs) -> mx.array:
    """Each of the states, [rows, *head axes, value_dim, key_dim], takes in its own row."""
    return _updated(
        states,
        inputs.keys[..., None, :],
        states @ inputs.keys[..., None],
        inputs.values[..., None],
        inputs.strengths[..., None],
        inputs.log_decays[..., None],
        inputs.keys.shape[-1] ** -0.5,
    )


def read_out(states: mx.array, inputs: DeltaInputs, like: mx.array) -> mx.array:
    """[rows, values], from states that have taken their rows in."""
    results = states @ inputs.queries[..., None]
    return _scaled(results, 1 / states.shape[-1], like).flatten(1)


def take_in_many(state: mx.array, inputs: DeltaInputs) -> tuple[mx.array, mx.array]:
    """One state takes in all the rows. Returns their results, and the state after them.

    Within a chunk, each row's update depends linearly on the earlier ones', so one triangular
    inverse gives them all. Only the state goes from chunk to chunk.
    """
    rows = len(inputs.keys)
    key_dim = state.shape[-1]
    queries = _chunked(inputs.queries / key_dim)
    keys = _chunked(inputs.keys * key_dim**-0.5)
    strengths = _chunked(inputs.strengths)
    log_decays = mx.cumsum(_chunked(inputs.log_decays), -2)
    decays = mx.exp(log_decays)  # of the state, from the chunk's start to each row
    between = mx.tril(mx.exp(mx.minimum(log_decays - _flip(log_decays), 0)))  # from row to row

    inverse = _unit_lower_inverse(strengths * (keys @ _flip(keys)) * between)
    written = inverse @ (strengths * _chunked(inputs.values))
    erased = inverse @ (strengths * decays * keys)
    last_keys = keys * _flip(between[..., -1:, :])

    starts = []
    updates = []
    for chunk in range(len(keys)):
        starts.append(state)
        updates.append(written[chunk] - erased[chunk] @ _flip(state))
        state = decays[chunk, ..., -1:, :] * state + _flip(updates[-1]) @ last_keys[chunk]
    results = decays * (queries @ _flip(mx.stack(starts)))
    results = results + (queries @ _flip(keys) * between) @ mx.stack(updates)
    return mx.moveaxis(results, -2, 1).flatten(2).flatten(0, 1)[:rows], state


def _chunked(x: mx.array) -> mx.array:
    """[chunks, *head axes, rows, width]. A row of zeros leaves a state as it is."""
    size = min(len(x), CHUNK)
    padded = mx.pad(x, [(0, -len(x) % size), (0, 0), (0, 0), (0, 0)]) if len(x) % size else x
    return mx.moveaxis(mx.unflatten(padded, 0, (-1, size)), 1, -2)


def _unit_lower_inverse(matrices: mx.array) -> mx.array:
    """With ones for their diagonals. MLX has no solver on a GPU, so blocks are merged in pairs."""
    size = matrices.shape[-1]
    inverse = mx.eye(size)
    for level in range((size - 1).bit_length()):
        blocks = np.arange(size) >> level
        joins_a_pair = (blocks[:, None] == blocks + 1) & (blocks % 2 == 0)
        inverse = inverse - inverse @ (matrices * mx.array(joins_a_pair)) @ inverse
    return inverse


def _flip(matrices: mx.array) -> mx.array:
    return matrices.swapaxes(-1, -2)


@partial(mx.compile, shapeless=True)
def _gates(ba: mx.array, is_b: mx.array, rates: mx.array, time_bias: mx.array) -> mx.array:
    """Strengths from b and log decays from a, in one launch."""
    return mx.where(is_b, mx.sigmoid(ba), rates * mx.logaddexp(ba + time_bias, 0))


@mx.compile  # for each shape, since MLX would cut a shapeless one into three launches
def _updated(
    states: mx.array,
    keys: mx.array,
    recalled: mx.array,
    values: mx.array,
    strengths: mx.array,
    log_decays: mx.array,
    key_scale: float,
) -> mx.array:
    decays = mx.exp(log_decays)
    updates = strengths * (values - decays * recalled * key_scale)
    return decays * states + updates * key_scale * keys


@partial(mx.compile, shapeless=True)
def _scaled(x: mx.array, factor: float, like: mx.array) -> mx.array:
    return (x * factor).astype(like.dtype)
