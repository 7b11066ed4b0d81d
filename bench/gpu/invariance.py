"""Whether a whole model gives a stream the same bits in any batch and in any chunks."""

import numpy as np

from backends.models.runner import Runner
from backends.protocol import SampledToken, SamplingParams
from bench.gpu.streams import Streams

PARAMS = SamplingParams(temperature=0.7, top_p=0.9, draw=0.3, logprobs=20)
# The rows of each pass. All end with the same single steps.
STEPS = (1, 1, 1)
WHOLE = (300,)
RUNS = ((2, WHOLE), (8, (100, 200)), (24, (7, 37, 256)), (70, (20,) * 15), (1, (1, 17, 33, 249)))


def batch_sizes_that_differ(backend: Runner) -> list[int]:
    alone = _first_stream(backend, 1, WHOLE)
    return [count for count, chunks in RUNS if _first_stream(backend, count, chunks) != alone]


def _first_stream(backend: Runner, count: int, chunks: tuple[int, ...]) -> list[SampledToken]:
    length = sum(chunks + STEPS)
    rngs = [np.random.default_rng(seed) for seed in range(count)]
    tokens = np.array([rng.integers(0, backend.info.vocab_size, length) for rng in rngs])
    streams = Streams(backend, count, length)
    pieces = np.split(tokens, np.cumsum(chunks + STEPS)[:-1], axis=1)
    sampled = [streams.submit(piece.tolist(), PARAMS).wait()[0][0] for piece in pieces]
    return sampled[len(chunks) - 1 :]
