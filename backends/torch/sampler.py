"""Samples on the device, for all rows at once. `ops/sampling.py` defines the right result."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch

from backends.ops.sampling_tensors import SamplingTensors, read_token
from backends.protocol import SampledToken, SamplingParams
from backends.torch.faults import on_device
from backends.torch.transfer import download, upload

# CUDA adds a running sum of floats in an order that varies, so weights are summed as integers.
FIXED_POINT = 2**40


class Sampler:
    """Collects the results of one step, and fetches them together."""

    def __init__(self) -> None:
        self._results: list[torch.Tensor] = []

    def sample(
        self, logits: torch.Tensor, row_params: Sequence[SamplingParams]
    ) -> list["TorchPendingToken"]:
        results = _results(logits.float(), SamplingTensors(row_params, logits.shape[1]))
        start = sum(len(earlier) for earlier in self._results)
        width = results.shape[1]
        self._results.append(results.flatten())
        return [
            TorchPendingToken(self, slice(start + row * width, start + (row + 1) * width), params)
            for row, params in enumerate(row_params)
        ]

    @cached_property
    def values(self) -> list[float]:
        """Waits for the device."""
        with on_device():
            return download(torch.cat(self._results))


@dataclass(frozen=True)
class TorchPendingToken:
    sampler: Sampler
    result: slice
    params: SamplingParams

    def wait(self) -> SampledToken:
        return read_token(self.sampler.values[self.result], self.params)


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
    logprobs = logits.log_softmax(1)
    best, ids = logprobs.topk(table.alternatives)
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


def _running_sum(weights: torch.Tensor) -> torch.Tensor:
    return (weights * FIXED_POINT).long().cumsum(1)
