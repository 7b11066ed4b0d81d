"""Samples as `ops/sampling.py` does, but takes logprobs from a kernel.

A beam search needs them for every row, and NumPy would take longer over that than the model.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from backends.cpu.arguments import TopLogitsArgs
from backends.cpu.buffers import address_of
from backends.cpu.program import encode_instruction
from backends.cpu.thread_pool import ThreadPool
from backends.ops.sampling import LOWEST_LOGPROB, NOT_FINITE, choose, choose_token, likeliest
from backends.protocol import SampledToken, SamplingParams

MAX_RANKED = 64  # the kernel sorts by insertion, which suits only a few

Floats = NDArray[np.float32]


class CpuSampler:
    def __init__(self, kernel: int, thread_pool: ThreadPool) -> None:
        self._kernel = kernel
        self._thread_pool = thread_pool

    def sample(self, logits: Floats, row_params: Sequence[SamplingParams]) -> list[SampledToken]:
        """The rows of `logits` must be padded, as a program's are."""
        wanted = [params.logprobs for params in row_params if params.logprobs is not None]
        if not wanted:
            return [choose(row, params) for row, params in zip(logits, row_params, strict=True)]

        ids, best, totals = self._top_logits(logits, min(max(*wanted, 1), MAX_RANKED))
        if not np.isfinite(totals).all():
            raise FloatingPointError(NOT_FINITE)
        largest = best[:, :1]
        log_totals = np.log(totals)
        all_ids = ids.tolist()
        all_logprobs = _logprobs(best, largest, log_totals).tolist()

        plain = {count: SamplingParams(logprobs=count) for count in set(wanted)}.values()
        sampled_tokens = []
        for row, params in enumerate(row_params):
            ranked = list(zip(all_ids[row], all_logprobs[row], strict=True))
            token, logprob = ranked[0]
            if params not in plain:  # or the likeliest token is the one
                token = choose_token(logits[row], params)
                logprob = _logprobs(logits[row, token], largest[row], log_totals[row]).item()
            if params.logprobs is None:
                sampled_tokens.append(SampledToken(token))
                continue
            if params.logprobs > MAX_RANKED:
                many = likeliest(logits[row], params.logprobs)
                logprobs = _logprobs(logits[row, many], largest[row], log_totals[row])
                ranked = list(zip(many, logprobs.tolist(), strict=True))
            sampled_tokens.append(SampledToken(token, logprob, ranked[: params.logprobs]))
        return sampled_tokens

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


def _logprobs(logits: Floats, largest: Floats, log_total: Floats) -> Floats:
    return np.maximum(logits - largest - log_total, LOWEST_LOGPROB)
