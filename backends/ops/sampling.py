"""Samples on the host. It sees one row at a time, so neighbours cannot matter."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from backends.protocol import SampledToken, SamplingParams
from backends.token_bias import TokenBias

LOWEST_LOGPROB = -9999.0  # JSON has no minus infinity
MIN_TEMPERATURE = 1e-6  # lower temperatures are greedy, and could overflow
NOT_FINITE = "the model gave logits that are not finite"

Floats = NDArray[np.float32]


@dataclass(frozen=True)
class ReadyToken:
    """A pending token that needs no waiting for."""

    sampled: SampledToken

    def wait(self) -> SampledToken:
        return self.sampled


def choose(logits: Floats, params: SamplingParams) -> SampledToken:
    top = logits.max()
    if not np.isfinite(top):
        raise FloatingPointError(NOT_FINITE)
    token = _sample(_adjusted(logits, params), params) if params.forced is None else params.forced
    if params.logprobs is None:
        return SampledToken(token)

    shifted = logits - top
    logprobs = np.maximum(shifted - np.log(np.exp(shifted).sum()), LOWEST_LOGPROB)
    best = _best(logits, params.logprobs)
    alternatives = list(zip(best, logprobs[best].tolist(), strict=True))
    return SampledToken(token, float(logprobs[token]), alternatives)


def allowed_tokens(params: SamplingParams, vocab_size: int) -> NDArray[np.bool_]:
    if params.token_bitmask is None:
        return np.ones(vocab_size, np.bool_)
    bits = np.unpackbits(
        np.frombuffer(params.token_bitmask, np.uint8), count=vocab_size, bitorder="little"
    )
    return bits.view(np.bool_)


def _adjusted(logits: Floats, params: SamplingParams) -> Floats:
    if params.token_bitmask is not None:
        logits = np.where(allowed_tokens(params, len(logits)), logits, -np.inf)
    if not params.penalised_tokens and not params.bias:
        return logits
    logits = logits.copy()
    penalised_tokens = np.asarray(params.penalised_tokens, np.intp)
    seen = logits[penalised_tokens]
    penalty = params.repetition_penalty
    logits[penalised_tokens] = np.where(seen > 0, seen / penalty, seen * penalty)
    bias = TokenBias.of(params.bias)
    logits[bias.tokens] += bias.amounts.astype(np.float32)
    return logits


def _sample(logits: Floats, params: SamplingParams) -> int:
    if params.temperature < MIN_TEMPERATURE or params.top_k == 1:
        return int(logits.argmax())
    weights = np.exp((logits - logits.max()) / params.temperature)
    kept = np.flatnonzero(weights >= _probability_cutoff(weights, params))
    bounds = np.cumsum(weights[kept], dtype=np.float64)
    return int(kept[np.searchsorted(bounds, params.draw * bounds[-1], side="right")])


def _probability_cutoff(weights: Floats, params: SamplingParams) -> float:
    """All three filters come down to a floor. The heaviest weight is 1, and ties are kept."""
    floor = params.min_p
    if 0 < params.top_k < len(weights):
        weights = np.partition(weights, -params.top_k)[-params.top_k :]
        floor = max(floor, float(weights[0]))
    if params.top_p < 1:
        ranked = np.sort(weights)[::-1]
        mass = np.cumsum(ranked, dtype=np.float64)
        floor = max(floor, float(ranked[np.searchsorted(mass, params.top_p * mass[-1])]))
    return floor


def _best(logits: Floats, count: int) -> list[int]:
    count = min(count, len(logits))
    if count == 0:
        return []
    candidates = np.flatnonzero(logits >= np.partition(logits, -count)[-count])
    ranked = candidates[np.argsort(-logits[candidates], kind="stable")]
    return list(ranked[:count].tolist())
