"""Checks the kernels against the plain ops in float32, and against themselves in other batches."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import TypeAlias, cast

import numpy as np
import torch

from backends.cache.kinds import MAX_TENTATIVE, CacheKind, Cross, Full, Recurrent
from backends.cache.kv_cache import KvCache
from backends.cache.pool import PagePool
from backends.cache.store import PageStore
from backends.checkpoint.random_tensors import random_matrix
from backends.ops.protocol import Device, PageShape, Segment, Stage, erase_device_types, state_bytes
from backends.protocol import SamplingParams
from backends.torch.device import TorchDevice
from backends.torch.kernels.cases import LAYER, Case
from backends.torch.kernels.compilation import compile_all
from backends.torch.kernels.device import TritonDevice
from backends.torch.kernels.gpu import Gpu, Launch
from backends.torch.kernels.primitives import INTERPRETED
from backends.torch.sampler import Sampler

# Of a row's length: twice the type's own precision, and for float32 what a long sum loses.
TOLERANCES = {"bfloat16": 2**-6, "float16": 2**-9, "float32": 2e-5}

Chunks: TypeAlias = Sequence[Sequence[int]]  # for each pass, the rows of each sequence

# Between them they take every tile of a product, and the single rows replay a graph.
CHUNKS = ((1, 0), (1, 0), (20, 3), (0, 37), (268, 1))
INTERPRETED_CHUNKS = ((1, 0), (20, 3))  # it is slow, and has no card to doubt


@dataclass(frozen=True)
class Result:
    case: str
    error: float  # the worst row's distance from float32, as a share of its length
    accurate: bool
    invariant: bool


def check_all(cases: Sequence[Case], device: str, dtype: str) -> Iterator[Result]:
    gpu = Gpu.of(device, dtype)
    chunks = INTERPRETED_CHUNKS if INTERPRETED else CHUNKS
    if not INTERPRETED:
        with gpu.current():
            compile_all(launches_of(cases, gpu))
    kernels = TritonDevice.on(device, dtype)
    return (check(case, kernels, device, chunks) for case in cases)


def check(case: Case, kernels: TritonDevice, device: str, chunks: Chunks) -> Result:
    lengths = _lengths(chunks)
    plain = erase_device_types(TorchDevice(device, "float32", expand=True))
    want = _Run(case, plain, lengths).feed([lengths])
    run = _Run(case, erase_device_types(kernels), lengths)
    together = run.feed([lengths])
    apart = run.feed(chunks if case.causal else np.diag(lengths).tolist())
    error = float(((together - want).norm(dim=1) / want.norm(dim=1)).max())
    accurate = error <= TOLERANCES[kernels.info.dtype]
    return Result(case.name, error, accurate, torch.equal(together, apart))


def sampling_is_invariant(device: str) -> bool:
    """Sampling is torch's own ops, but exact replay rests on it as on the kernels."""
    logits = torch.randn(9, 50_257, generator=torch.Generator().manual_seed(0)).to(device)
    params = SamplingParams(temperature=0.8, top_p=0.9, draw=0.7, logprobs=5)
    together = Sampler().sample(logits, [params] * len(logits))
    alone = [Sampler().sample(row[None], [params])[0] for row in logits]
    return [token.wait() for token in together] == [token.wait() for token in alone]


def launches_of(cases: Sequence[Case], gpu: Gpu) -> list[Launch]:
    """What checking them would launch. Nothing runs."""
    launches: list[Launch] = []
    device = erase_device_types(TritonDevice(replace(gpu, submit=launches.append)))
    for case in cases:
        _Run(case, device, _lengths(CHUNKS)).feed(CHUNKS)
    return launches


def _lengths(chunks: Chunks) -> list[int]:
    return [sum(counts) for counts in zip(*chunks, strict=True)]


class _Run:
    """One case on one device."""

    def __init__(self, case: Case, device: Device, lengths: Sequence[int]) -> None:
        self._case = case
        self._device = device
        self._stage = case.build(device)
        self._encode = case.encode(device) if case.encode else None
        self._table = device.matrix([random_matrix(sum(lengths), case.width, case.table, seed=9)])
        ends = accumulate(lengths)
        self._sequences = [range(end - n, end) for n, end in zip(lengths, ends, strict=True)]

    def feed(self, chunks: Chunks) -> torch.Tensor:
        """The output rows of all sequences, in their order."""
        caches = self._new_caches()
        if self._encode:
            self._pass(self._encode, [self._segment(c, 0, len(c.prompt)) for c in caches])
        outputs: dict[KvCache, list[torch.Tensor]] = {cache: [] for cache in caches}
        for counts in chunks:
            segments = [
                self._segment(cache, sum(map(len, outputs[cache])), count)
                for cache, count in zip(caches, counts, strict=True)
                if count
            ]
            rows = self._pass(self._stage, segments).split([s.count for s in segments])
            for segment, own in zip(segments, rows, strict=True):
                outputs[segment.cache].append(own)
        return torch.cat([rows for cache in caches for rows in outputs[cache]])

    def _new_caches(self) -> list[KvCache]:
        groups = [self._group()]
        pool = PagePool(2**30)
        return [KvCache(pool, groups, tokens, len(tokens)) for tokens in self._sequences]

    def _group(self) -> tuple[CacheKind, PageStore]:
        if arrays := self._case.state:
            state = Recurrent(state_bytes(arrays), max_tentative=MAX_TENTATIVE)
            return state, self._device.state_store(arrays)
        heads = self._case.heads
        shape = PageShape(LAYER.index + 1, *((heads.kv_heads, heads.dim) if heads else (1, 16)))
        kind = (Cross if self._encode else Full)(self._device.page_bytes(shape))
        return kind, self._device.page_store(shape)

    def _segment(self, cache: KvCache, position: int, count: int) -> Segment:
        """A chunk leaves its last positions tentative, so that the next one replays them."""
        end = position + count
        tentative = min(end // 2, MAX_TENTATIVE)
        cache.reserve(position, end)
        replayed = cache.advance_state(position, end, tentative)
        segment = Segment(cache, position, count, replayed=replayed, tentative=tentative)
        is_picture = self._case.has_picture and cache.prompt is self._sequences[0]
        return replace(segment, bidirectional=is_picture)

    def _pass(self, stage: Stage, segments: Sequence[Segment]) -> torch.Tensor:
        tokens = [token for s in segments for token in s.cache.prompt[s.position : s.end]]
        with self._device.step() as step:
            rows = cast(torch.Tensor, step.run(stage, step.embed(self._table, tokens), segments))
            parts = rows.float().view(-1, *rows.shape[-2:])
            return sum(parts[1:], parts[0])  # in order, as a kernel adds them
