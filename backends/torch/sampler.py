"""Samples on the device, for all rows at once. `ops/sampling.py` defines the right result.

A row's result does not depend on the other rows. So weights are summed as integers, since CUDA
adds floats in an order that varies with the shape, and ties always go to the lowest id.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from backends.ops.sampling_tensors import SamplingTensors, read_token
from backends.protocol import PendingToken, SampledToken, SamplingParams
from backends.torch.faults import on_device
from backends.torch.transfer import Download, upload

FIXED_POINT = 2**40


class Sampler:
    """Collects the results of one step, and fetches them together."""

    def __init__(self) -> None:
        self.results = torch.empty(0)
        self._blocks: list[torch.Tensor] = []
        self._download: Download | None = None

    def sample(
        self, logits: torch.Tensor, row_params: Sequence[SamplingParams]
    ) -> list["TorchPendingToken"]:
        results = _results(logits.float(), SamplingTensors(row_params, logits.shape[1]))
        start = sum(len(earlier) for earlier in self._blocks)
        width = results.shape[1]
        self._blocks.append(results.flatten())
        return [
            TorchPendingToken(self, slice(start + row * width, start + (row + 1) * width), params)
            for row, params in enumerate(row_params)
        ]

    def begin_download(self) -> None:
        if self._blocks:
            self.results = torch.cat(self._blocks) if len(self._blocks) > 1 else self._blocks[0]
            self._download = Download(self.results)

    @cached_property
    def values(self) -> list[float]:
        """Waits for the device."""
        with on_device():
            if not self._download:
                self.begin_download()
            assert self._download
            return self._download.wait()


@dataclass(frozen=True)
class TorchPendingToken:
    sampler: Sampler
    result: slice
    params: SamplingParams

    def wait(self) -> SampledToken:
        return read_token(self.sampler.values[self.result], self.params)


def ids_on_device(tokens: Sequence[int | PendingToken], device: torch.device) -> torch.Tensor:
    """A pending token goes from the sampler to the embedding without the host's seeing it."""
    ids = upload(np.array([token if isinstance(token, int) else 0 for token in tokens]), device)
    places: dict[Sampler, list[tuple[int, int]]] = {}
    for row, token in enumerate(tokens):
        if not isinstance(token, int):
            assert isinstance(token, TorchPendingToken)
            places.setdefault(token.sampler, []).append((row, token.result.start))
    for sampler, pairs in places.items():
        rows, starts = upload(np.array(pairs).T, device)
        ids.index_copy_(0, rows, sampler.results[starts].long())
    return ids


def _results(logits: torch.Tensor, table: SamplingTensors) -> torch.Tensor:
    temperature, top_k, top_p, min_p, draw, forced = upload(table.settings, logits.device)
    adjusted = _adjusted(logits, table)
    token = adjusted.argmax(1, keepdim=True)
    if table.samples:
        shifted = adjusted - adjusted.amax(1, keepdim=True)
        weights = (shifted / temperature.where(temperature > 0, 1)).exp()
        floor = torch.maximum(min_p, _floor(weights, top_k, top_p)) if table.sorts else min_p
        bounds = _running_sum(weights * (weights >= floor))
        target = torch.minimum((draw * bounds[:, -1:]).long(), bounds[:, -1:] - 1)
        token = token.where(temperature == 0, (bounds <= target).sum(1, keepdim=True))
    # With logits that are not finite the token is nonsense, but it must stay a valid index.
    token = token.where(forced < 0, forced.long()).clamp(0, logits.shape[1] - 1)

    largest = logits.amax(1, keepdim=True)
    if not table.scores:
        return torch.cat([token.float(), largest, largest], 1)
    shifted = logits - largest
    total = _fixed_point(shifted.exp()).sum(1, keepdim=True)
    logprobs = shifted - (total / FIXED_POINT).log()
    ids = _likeliest(logits, table.alternatives)
    best = logprobs.gather(1, ids)
    return torch.cat([token.float(), logprobs.gather(1, token), largest, ids.float(), best], 1)


def _adjusted(logits: torch.Tensor, table: SamplingTensors) -> torch.Tensor:
    if table.allowed is not None:
        logits = logits.where(upload(table.allowed, logits.device), -torch.inf)
    if len(table.penalised_tokens):
        penalised_tokens = upload(table.penalised_tokens, logits.device).long()
        penalties = upload(table.penalties, logits.device)
        seen = logits.flatten()[penalised_tokens]
        penalised = torch.where(seen > 0, seen / penalties, seen * penalties)
        logits = logits.flatten().scatter(0, penalised_tokens, penalised).view_as(logits)
    if len(table.biased):
        biased = upload(table.biased, logits.device).long()
        shifted = logits.flatten()[biased] + upload(table.biases, logits.device)
        logits = logits.flatten().scatter(0, biased, shifted).view_as(logits)
    return logits


def _floor(weights: torch.Tensor, top_k: torch.Tensor, top_p: torch.Tensor) -> torch.Tensor:
    ranked = weights.sort(1, descending=True).values
    last = top_k.long() - 1
    mass = _running_sum(ranked)
    wanted = (top_p * mass.gather(1, last)).long()
    enough = torch.minimum((mass < wanted).sum(1, keepdim=True), last)
    return ranked.gather(1, enough.where(top_p < 1, last))


def _likeliest(logits: torch.Tensor, count: int) -> torch.Tensor:
    """Their ids. `topk` breaks ties by chance, so it gets keys that have none."""
    bits = logits.view(torch.int32)
    ordered = bits.where(bits >= 0, -(bits & 0x7FFFFFFF))  # as the floats are
    ids = torch.arange(logits.shape[1], device=logits.device)
    return ((ordered.long() << 32) - ids).topk(count).indices


def _running_sum(weights: torch.Tensor) -> torch.Tensor:
    return _fixed_point(weights).cumsum(1)


def _fixed_point(weights: torch.Tensor) -> torch.Tensor:
    return (weights * FIXED_POINT).long()
