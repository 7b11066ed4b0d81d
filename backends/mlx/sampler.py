"""Answers picks on the device, for all rows at once. `sampling.py` defines what they mean."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import mlx.core as mx

from backends.mlx.matrix import upload
from backends.ops.pick_table import PickTable, read_choice
from backends.protocol import Choice, Pick


class Results:
    def __init__(self, logits: mx.array, picks: Sequence[Pick]) -> None:
        self.array = _results(logits.astype(mx.float32), PickTable(picks, logits.shape[1]))

    @cached_property
    def rows(self) -> Any:
        """Waits for the device."""
        return self.array.tolist()


@dataclass(frozen=True)
class Pending:
    """A choice that the device may still be working on. It can be fed before it is read."""

    results: Results
    row: int
    pick: Pick

    def read(self) -> Choice:
        return read_choice(self.results.rows[self.row], self.pick)


def choose(logits: mx.array, picks: Sequence[Pick]) -> list[Pending]:
    results = Results(logits, picks)
    return [Pending(results, row, pick) for row, pick in enumerate(picks)]


def token_ids(tokens: Sequence[Any]) -> mx.array:
    """The tokens are either all integers or all pending."""
    if not isinstance(tokens[0], Pending):
        return mx.array(list(tokens))
    sources = list(dict.fromkeys(token.results for token in tokens))
    starts = {s: sum(len(before.array) for before in sources[:i]) for i, s in enumerate(sources)}
    chosen = mx.concatenate([source.array[:, 0] for source in sources]).astype(mx.int32)
    return chosen[mx.array([starts[token.results] + token.row for token in tokens])]


def _results(logits: mx.array, table: PickTable) -> mx.array:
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


def _adjusted(logits: mx.array, table: PickTable) -> mx.array:
    if table.allowed is not None:
        logits = mx.where(upload(table.allowed), logits, -mx.inf)
    if not len(table.changed):
        return logits
    changed, flat = mx.array(table.changed), logits.flatten()
    penalty, bias = map(mx.array, table.penalty_and_bias)
    seen = flat[changed]
    values = mx.where(seen > 0, seen / penalty, seen * penalty) + bias
    return mx.put_along_axis(flat, changed, values, 0).reshape(logits.shape)


def _floor(weights: mx.array, top_k: mx.array, top_p: mx.array) -> mx.array:
    ranked, last = -mx.sort(-weights, 1), top_k.astype(mx.int32) - 1
    mass = mx.cumsum(ranked, 1)
    wanted = top_p * mx.take_along_axis(mass, last, 1)
    enough = mx.minimum(mx.sum(mass < wanted, 1, keepdims=True), last)
    return mx.take_along_axis(ranked, mx.where(top_p < 1, enough, last), 1)
