"""Sampling parameters as arrays, for samplers on a device, and their results as tokens again.

A result is one float32 row for each token, so that a single transfer brings everything back:
the token, its logprob, the largest logit, then the alternatives' ids and their logprobs.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from backends.ops.sampling import LOWEST_LOGPROB, MIN_TEMPERATURE, NOT_FINITE, allowed_tokens
from backends.protocol import SampledToken, SamplingParams
from backends.token_bias import TokenBias

_BELOW_ONE = 1 - 2**-24


class SamplingTensors:
    def __init__(self, row_params: Sequence[SamplingParams], vocab_size: int) -> None:
        sampled = [params for params in row_params if not _is_greedy(params)]
        self.samples = bool(sampled)
        self.sorts = any(0 < params.top_k < vocab_size or params.top_p < 1 for params in sampled)
        self.scores = any(params.logprobs is not None for params in row_params)
        self.alternatives = min(max(params.logprobs or 0 for params in row_params), vocab_size)

        # Columns of [rows, 1]. A temperature of 0 is greedy, and a forced token of -1 is none.
        settings = np.array([_settings(params, vocab_size) for params in row_params], np.float32)
        self.settings = settings.T[..., None]

        self.allowed = None
        if any(params.token_bitmask is not None for params in row_params):
            self.allowed = np.array([allowed_tokens(params, vocab_size) for params in row_params])

        # Indices into the flattened logits, and a value for each.
        self.penalised_tokens = _flat_indices(
            [_distinct(params.penalised_tokens) for params in row_params], vocab_size
        )
        penalties = np.array([params.repetition_penalty for params in row_params], np.float32)
        self.penalties = penalties[self.penalised_tokens // vocab_size]
        biases = [TokenBias.of(params.bias) for params in row_params]
        self.biased = _flat_indices([bias.tokens for bias in biases], vocab_size)
        self.biases = np.concatenate([bias.amounts for bias in biases], dtype=np.float32)


def read_token(result: Sequence[float], params: SamplingParams) -> SampledToken:
    token, logprob, largest, *rest = result
    if not np.isfinite(largest):
        raise FloatingPointError(NOT_FINITE)
    if params.logprobs is None:
        return SampledToken(int(token))
    ids, logprobs = np.reshape(rest, (2, -1))
    logprobs = np.maximum(logprobs, LOWEST_LOGPROB)
    best = np.lexsort((ids, -logprobs))[: params.logprobs]  # likeliest first, then by id
    alternatives = list(zip(ids[best].astype(int).tolist(), logprobs[best].tolist(), strict=True))
    return SampledToken(int(token), max(logprob, LOWEST_LOGPROB), alternatives)


def _is_greedy(params: SamplingParams) -> bool:
    return params.temperature < MIN_TEMPERATURE or params.top_k == 1


def _settings(params: SamplingParams, vocab_size: int) -> tuple[float, ...]:
    return (
        0 if _is_greedy(params) else params.temperature,
        params.top_k if 0 < params.top_k < vocab_size else vocab_size,
        params.top_p,
        params.min_p,
        min(params.draw, _BELOW_ONE),
        -1 if params.forced is None else params.forced,
    )


def _distinct(tokens: Sequence[int]) -> NDArray[np.int32]:
    """By counting, since sorting a long history would take longer."""
    return np.flatnonzero(np.bincount(np.asarray(tokens, np.int32))).astype(np.int32)


def _flat_indices(tokens: Sequence[NDArray[np.int32]], vocab_size: int) -> NDArray[np.int32]:
    return np.concatenate([ids + row * vocab_size for row, ids in enumerate(tokens)])
