"""Samples on the device, for all rows at once. `ops/sampling.py` defines the right result."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import cast

import mlx.core as mx

from backends.cache.store import CacheLost
from backends.mlx.faults import memory_errors
from backends.mlx.matrix import upload
from backends.ops.protocol import token_ids
from backends.ops.sampling_tensors import SamplingTensors, read_token
from backends.protocol import PendingToken, SampledToken, SamplingParams


class Results:
    def __init__(self, logits: mx.array, row_params: Sequence[SamplingParams]) -> None:
        self.array = _results(
            logits.astype(mx.float32), SamplingTensors(row_params, logits.shape[1])
        )
        self._sampling = row_params

    def pending_tokens(self) -> list["MlxPendingToken"]:
        return [MlxPendingToken(self, row, params) for row, params in enumerate(self._sampling)]

    @cached_property
    def rows(self) -> list[list[float]]:
        """Waits for the device."""
        try:
            with memory_errors():
                return cast(list[list[float]], self.array.tolist())
        except Exception as fault:  # the pass has failed, and so have its writes to the cache
            raise CacheLost(str(fault)) from fault


@dataclass(frozen=True)
class MlxPendingToken:
    results: Results
    row: int
    params: SamplingParams

    def wait(self) -> SampledToken:
        return read_token(self.results.rows[self.row], self.params)


def ids_on_device(tokens: Sequence[int | PendingToken]) -> mx.array:
    """If all the tokens are pending, nothing waits for them."""
    pending = [token for token in tokens if isinstance(token, MlxPendingToken)]
    if len(pending) < len(tokens):
        return mx.array(token_ids(tokens))
    starts: dict[Results, int] = {}
    for sampled in pending:
        if sampled.results not in starts:
            starts[sampled.results] = sum(len(earlier.array) for earlier in starts)
    chosen = mx.concatenate([results.array[:, 0] for results in starts]).astype(mx.int32)
    return chosen[mx.array([starts[sampled.results] + sampled.row for sampled in pending])]


def _results(logits: mx.array, table: SamplingTensors) -> mx.array:
    temperature, top_k, top_p, min_p, draw, forced = map(mx.array, table.settings)
    adjusted = _adjusted(logits, table)
    token = mx.argmax(adjusted, 1, keepdims=True)
    if table.samples:
        shifted = adjusted - mx.max(adjusted, 1, keepdims=True)
        weights = mx.exp(shifted / mx.where(temperature > 0, temperature, 1))
        floor = mx.maximum(min_p, _floor(weights, top_k, top_p)) if table.sorts else min_p
        kept = weights * (weights >= floor)
        # A parallel sum need not rise monotonically, so only kept tokens are given a bound.
        bounds = mx.cumsum(kept, 1) * (kept > 0)
        passed = bounds > draw * mx.max(bounds, 1, keepdims=True)
        token = mx.where(temperature == 0, token, mx.argmax(passed, 1, keepdims=True))
    token = mx.where(forced < 0, token, forced.astype(mx.uint32))

    broken = mx.any(mx.isnan(logits), 1, keepdims=True)
    largest = mx.where(broken, mx.nan, mx.max(logits, 1, keepdims=True))
    if not table.scores:
        return mx.concatenate([token.astype(mx.float32), largest, largest], 1)
    logprobs = logits - mx.logsumexp(logits, 1, keepdims=True)
    columns = [token, mx.take_along_axis(logprobs, token, 1), largest]
    if count := table.alternatives:
        ids = mx.argpartition(-logprobs, count - 1, 1)[:, :count]
        columns += [ids, mx.take_along_axis(logprobs, ids, 1)]
    return mx.concatenate([column.astype(mx.float32) for column in columns], 1)


def _adjusted(logits: mx.array, table: SamplingTensors) -> mx.array:
    if table.allowed is not None:
        logits = mx.where(upload(table.allowed), logits, -mx.inf)
    if len(table.penalised_tokens):
        penalised_tokens = mx.array(table.penalised_tokens)
        penalties = mx.array(table.penalties)
        seen = logits.flatten()[penalised_tokens]
        logits = _put(
            logits, penalised_tokens, mx.where(seen > 0, seen / penalties, seen * penalties)
        )
    if len(table.biased):
        biased = mx.array(table.biased)
        logits = _put(logits, biased, logits.flatten()[biased] + mx.array(table.biases))
    return logits


def _put(logits: mx.array, flat_indices: mx.array, values: mx.array) -> mx.array:
    return mx.put_along_axis(logits.flatten(), flat_indices, values, 0).reshape(logits.shape)


def _floor(weights: mx.array, top_k: mx.array, top_p: mx.array) -> mx.array:
    ranked = -mx.sort(-weights, 1)
    last = top_k.astype(mx.int32) - 1
    mass = mx.cumsum(ranked, 1)
    wanted = top_p * mx.take_along_axis(mass, last, 1)
    enough = mx.minimum(mx.sum(mass < wanted, 1, keepdims=True), last)
    return mx.take_along_axis(ranked, mx.where(top_p < 1, enough, last), 1)
