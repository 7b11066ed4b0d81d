"""Picks as arrays, for samplers that run on a device, and their results as choices again.

A result is one float32 row for each pick, so that a single transfer brings everything back:
the token, its logprob, the largest logit, then the alternatives' ids and their logprobs.
"""

from collections.abc import Sequence

import numpy as np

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
        self.settings = np.array([_settings(pick, vocabulary) for pick in picks], np.float32).T[
            ..., None
        ]

        masked = any(pick.allowed is not None for pick in picks)
        self.allowed = np.array([allowed_tokens(p, vocabulary) for p in picks]) if masked else None

        changes = [
            (
                row * vocabulary + token,
                pick.repetition_penalty if token in pick.repeated else 1,
                pick.bias.get(token, 0),
            )
            for row, pick in enumerate(picks)
            for token in {*pick.repeated, *pick.bias}
        ]
        self.changed = np.array([change[0] for change in changes], np.int32)  # in the flat logits
        self.penalty_and_bias = np.array([change[1:] for change in changes], np.float32).T


def read_choice(result: Sequence[float], pick: Pick) -> Choice:
    token, logprob, largest, *rest = result
    if not np.isfinite(largest):
        raise FloatingPointError(NOT_FINITE)
    if pick.logprobs is None:
        return Choice(int(token))
    pairs = zip(rest[: len(rest) // 2], rest[len(rest) // 2 :], strict=True)
    ranked = sorted((-max(value, LOWEST_LOGPROB), int(id_)) for id_, value in pairs)
    alternatives = [(id_, -value) for value, id_ in ranked[: pick.logprobs]]
    return Choice(int(token), max(logprob, LOWEST_LOGPROB), alternatives)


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
