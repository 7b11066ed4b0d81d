"""Answers a pick on the host. It sees one row at a time, so neighbours cannot matter."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from backends.protocol import Choice, Pick

LOWEST_LOGPROB = -9999.0  # JSON has no minus infinity
COLDEST = 1e-6  # lower temperatures are greedy, and could overflow
NOT_FINITE = "the model gave logits that are not finite"

Floats = NDArray[np.float32]


@dataclass(frozen=True)
class ReadyChoice:
    """A pending choice that needs no waiting for."""

    choice: Choice

    def wait(self) -> Choice:
        return self.choice


def choose(logits: Floats, pick: Pick) -> Choice:
    top = logits.max()
    if not np.isfinite(top):
        raise FloatingPointError(NOT_FINITE)
    token = _sample(_adjusted(logits, pick), pick) if pick.forced is None else pick.forced
    if pick.logprobs is None:
        return Choice(token)

    shifted = logits - top
    logprobs = np.maximum(shifted - np.log(np.exp(shifted).sum()), LOWEST_LOGPROB)
    alternatives = [(best, float(logprobs[best])) for best in _best(logits, pick.logprobs)]
    return Choice(token, float(logprobs[token]), alternatives)


def allowed_tokens(pick: Pick, vocabulary: int) -> NDArray[np.bool_]:
    if pick.allowed is None:
        return np.ones(vocabulary, np.bool_)
    bits = np.unpackbits(np.frombuffer(pick.allowed, np.uint8), count=vocabulary, bitorder="little")
    return bits.view(np.bool_)


def _adjusted(logits: Floats, pick: Pick) -> Floats:
    if pick.allowed is not None:
        logits = np.where(allowed_tokens(pick, len(logits)), logits, -np.inf)
    if not pick.repeated and not pick.bias:
        return logits
    logits = logits.copy()
    repeated = np.asarray(pick.repeated, np.intp)
    seen = logits[repeated]
    penalty = pick.repetition_penalty
    logits[repeated] = np.where(seen > 0, seen / penalty, seen * penalty)
    logits[np.fromiter(pick.bias, np.intp)] += np.fromiter(pick.bias.values(), np.float32)
    return logits


def _sample(logits: Floats, pick: Pick) -> int:
    if pick.temperature < COLDEST or pick.top_k == 1:
        return int(logits.argmax())
    weights = np.exp((logits - logits.max()) / pick.temperature)
    kept = np.flatnonzero(weights >= _lightest_kept(weights, pick))
    bounds = np.cumsum(weights[kept], dtype=np.float64)
    return int(kept[np.searchsorted(bounds, pick.draw * bounds[-1], side="right")])


def _lightest_kept(weights: Floats, pick: Pick) -> float:
    """All three filters come down to a floor. The heaviest weight is 1, and ties are kept."""
    floor = pick.min_p
    if 0 < pick.top_k < len(weights):
        weights = np.partition(weights, -pick.top_k)[-pick.top_k :]
        floor = max(floor, float(weights[0]))
    if pick.top_p < 1:
        ranked = np.sort(weights)[::-1]
        mass = np.cumsum(ranked, dtype=np.float64)
        floor = max(floor, float(ranked[np.searchsorted(mass, pick.top_p * mass[-1])]))
    return floor


def _best(logits: Floats, count: int) -> list[int]:
    count = min(count, len(logits))
    if count == 0:
        return []
    candidates = np.flatnonzero(logits >= np.partition(logits, -count)[-count])
    ranked = candidates[np.argsort(-logits[candidates], kind="stable")]
    return [int(token) for token in ranked[:count]]
