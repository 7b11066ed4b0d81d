"""Samples as `ops/sampling.py` does, but ranks a beam search's tokens with a kernel.

A search needs logprobs for every row, and NumPy would take longer over that than the model. The
kernel rounds otherwise, so other rows do not use it: their recorded logprobs hold bit for bit.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from backends.cpu.arguments import TopLogitsArgs
from backends.cpu.buffers import address_of
from backends.cpu.program import encode_instruction
from backends.cpu.thread_pool import ThreadPool
from backends.ops.sampling import LOWEST_LOGPROB, NOT_FINITE, choose
from backends.protocol import SampledToken, SamplingParams

MAX_RANKED = 64  # the kernel sorts by insertion, which suits only a few

Floats = NDArray[np.float32]


class CpuSampler:
    def __init__(self, kernel: int, thread_pool: ThreadPool) -> None:
        self._kernel = kernel
        self._thread_pool = thread_pool

    def sample(self, logits: Floats, row_params: Sequence[SamplingParams]) -> list[SampledToken]:
        """The rows of `logits` must be padded, as a program's are."""
        counts = [_ranked_count(params) for params in row_params]
        rankings = self._rankings(logits, max(counts)) if any(counts) else []
        sampled_tokens = []
        for row, params in enumerate(row_params):
            if counts[row]:
                ranking = rankings[row][: counts[row]]
                token, logprob = ranking[0]
                sampled_tokens.append(SampledToken(token, logprob, ranking))
            else:
                sampled_tokens.append(choose(logits[row], params))
        return sampled_tokens

    def _rankings(self, logits: Floats, count: int) -> list[list[tuple[int, float]]]:
        ids, best, totals = self._top_logits(logits, count)
        if not np.isfinite(totals).all():
            raise FloatingPointError(NOT_FINITE)
        logprobs = np.maximum(best - best[:, :1] - np.log(totals), LOWEST_LOGPROB)
        rows = zip(ids.tolist(), logprobs.tolist(), strict=True)
        return [list(zip(tokens, values, strict=True)) for tokens, values in rows]

    def _top_logits(self, logits: Floats, count: int) -> tuple[NDArray[np.int64], Floats, Floats]:
        rows, width = logits.shape
        count = min(count, width)
        ids = np.empty((rows, count), np.int64)
        best = np.empty((rows, count), np.float32)
        totals = np.empty((rows, 1), np.float32)
        outputs = (address_of(ids), address_of(best), address_of(totals))
        record = TopLogitsArgs(width, address_of(logits), logits.strides[0], count, *outputs)
        code = np.frombuffer(encode_instruction(self._kernel, rows, record), np.int64)
        self._thread_pool.run(code, instructions=1)
        return ids, best, totals


def _ranked_count(params: SamplingParams) -> int:
    """0 for a row that the kernel does not serve."""
    count = params.logprobs or 0
    return count if params.ranks_only and count <= MAX_RANKED else 0
