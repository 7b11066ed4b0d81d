"""Picks as arrays, for samplers that run on a device, and their results as choices again.

A result is one float32 row for each pick, so that a single transfer brings everything back:
the token, its logprob, the largest logit, then the alternatives' ids and their logprobs.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from backends.ops.sampling import COLDEST, LOWEST_LOGPROB, NOT_FINITE, allowed_tokens
from backends.protocol import Choice, Pick

_BELOW_ONE = 1 - 2**-24


class PickTable:
    def __init__(self, picks: Sequence[Pick], vocabulary: int) -> None:
        sampled = [pick for pick in picks if not _is_greedy(pick)]
        self.samples = bool(sampled)
        self.sorts = any(0 < pick.top_k < vocabulary or pick.top_p < 1 for pick in sampled)
        self.scores = any(pick.logprobs is not None for pick in picks)
        self.alternatives = min(max(pick.logprobs or 0 for pick in picks), vocabulary)

        # Columns of [rows, 1]. A temperature of 0 is greedy, and a forced token of -1 is none.
        settings = np.array([_settings(pick, vocabulary) for pick in picks], np.float32)
        self.settings = settings.T[..., None]

        self.allowed = None
        if any(pick.allowed is not None for pick in picks):
            self.allowed = np.array([allowed_tokens(pick, vocabulary) for pick in picks])

        # Indices into the flattened logits, and a value for each.
        self.repeated = _flat_indices([_distinct(pick.repeated) for pick in picks], vocabulary)
        penalties = np.array([pick.repetition_penalty for pick in picks], np.float32)
        self.penalties = penalties[self.repeated // vocabulary]
        biased = [np.fromiter(pick.bias, np.int32) for pick in picks]
        self.biased = _flat_indices(biased, vocabulary)
        self.biases = np.concatenate([np.fromiter(p.bias.values(), np.float32) for p in picks])


def read_choice(result: Sequence[float], pick: Pick) -> Choice:
    token, logprob, largest, *rest = result
    if not np.isfinite(largest):
        raise FloatingPointError(NOT_FINITE)
    if pick.logprobs is None:
        return Choice(int(token))
    pairs = zip(rest[: len(rest) // 2], rest[len(rest) // 2 :], strict=True)
    alternatives = [(int(id_), max(value, LOWEST_LOGPROB)) for id_, value in pairs]
    alternatives.sort(key=lambda pair: (-pair[1], pair[0]))  # likeliest first, then by id
    return Choice(int(token), max(logprob, LOWEST_LOGPROB), alternatives[: pick.logprobs])


def _is_greedy(pick: Pick) -> bool:
    return pick.temperature < COLDEST or pick.top_k == 1


def _settings(pick: Pick, vocabulary: int) -> tuple[float, ...]:
    return (
        0 if _is_greedy(pick) else pick.temperature,
        pick.top_k if 0 < pick.top_k < vocabulary else vocabulary,
        pick.top_p,
        pick.min_p,
        min(pick.draw, _BELOW_ONE),
        -1 if pick.forced is None else pick.forced,
    )


def _distinct(tokens: Sequence[int]) -> NDArray[np.int32]:
    """By counting, since sorting a long history would take longer."""
    return np.flatnonzero(np.bincount(np.asarray(tokens, np.int32))).astype(np.int32)


def _flat_indices(tokens: Sequence[NDArray[np.int32]], vocabulary: int) -> NDArray[np.int32]:
    return np.concatenate([ids + row * vocabulary for row, ids in enumerate(tokens)])
