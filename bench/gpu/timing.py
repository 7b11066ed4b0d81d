"""Tokens a second, by the host's clock, with sampling, and one pass in flight as in the engine."""

import time
from collections.abc import Callable
from statistics import median

import numpy as np
import torch

from backends.models.runner import Runner
from backends.protocol import ModelInfo, PendingToken, SamplingParams
from bench.gpu.streams import GREEDY, SAMPLED, Streams

CONTEXT = 512
LONG_CONTEXT = 16_384
PROMPT = 2048
STEPS = 64
REPEATS = 3
MAX_SECONDS = 0.7  # of one repeat, on a slow path


def speeds(backend: Runner, weight_bytes: float, bandwidth: float) -> dict[str, float]:
    one = decode_rate(backend, 1, CONTEXT, GREEDY)
    return {
        "1 stream": round(one, 1),
        "share of the bandwidth": round(one * weight_bytes / bandwidth, 3),
        "1 stream with top-p": round(decode_rate(backend, 1, CONTEXT, SAMPLED), 1),
        "8 streams": round(decode_rate(backend, 8, CONTEXT, GREEDY)),
        "32 streams": round(decode_rate(backend, 32, CONTEXT, GREEDY)),
        "1 stream at 16k": round(decode_rate(backend, 1, LONG_CONTEXT, GREEDY), 1),
        "prompt": round(prompt_rate(backend)),
    }


def rated_bandwidth() -> float:
    """Bytes a second. The clock is in kHz, and each cycle has two transfers."""
    card = torch.cuda.get_device_properties()
    return float(2 * card.memory_clock_rate * 1000 * card.memory_bus_width / 8)


def decode_rate(backend: Runner, count: int, context: int, params: SamplingParams) -> float:
    streams = Streams(backend, count, context + STEPS)
    _feed(streams, count, context, backend.info)

    def decode() -> int:
        streams.position = context
        deadline = time.perf_counter() + MAX_SECONDS
        last = streams.submit([[1]] * count, params)
        steps = 1
        while steps < STEPS and time.perf_counter() < deadline:
            tokens: list[list[int | PendingToken]] = [list(own) for own in last.pending]
            ahead = streams.submit(tokens, params)
            last.wait()
            last = ahead
            steps += 1
        last.wait()
        return steps * count

    return _median_rate(decode)


def prompt_rate(backend: Runner) -> float:
    streams = Streams(backend, 1, PROMPT)

    def read() -> int:
        streams.position = 0
        _feed(streams, 1, PROMPT, backend.info)
        return PROMPT

    return _median_rate(read)


def _feed(streams: Streams, count: int, length: int, info: ModelInfo) -> None:
    tokens = np.random.default_rng(0).integers(0, info.vocab_size, (count, length))
    chunk = info.step_tokens // count
    for start in range(0, length, chunk):
        last = streams.submit(tokens[:, start : start + chunk].tolist(), GREEDY)
    last.wait()


def _median_rate(run: Callable[[], int]) -> float:
    run()  # this one compiles and captures
    rates = []
    for _ in range(REPEATS):
        start = time.perf_counter()
        tokens = run()
        rates.append(tokens / (time.perf_counter() - start))
    return median(rates)
