"""Recurrent states and their ops in plain torch, a segment at a time, all in float32."""

from collections.abc import Sequence
from itertools import count
from typing import cast

import torch
from torch import Tensor
from torch.nn.functional import softplus

from backends.cache.store import PageBytes, PageStore
from backends.ops.protocol import Convolution, DeltaRule, Segment, StateArray
from backends.torch.activations import ACTIVATIONS
from backends.torch.faults import on_device
from backends.torch.transfer import bytes_of, fill_from_bytes

CHUNK = 64  # positions that the delta rule takes in at once


class StateStore(PageStore):
    def __init__(self, arrays: Sequence[StateArray], device: torch.device) -> None:
        self.states: dict[int, Tensor] = {}
        self._floats = sum(array.size for array in arrays)
        self._device = device
        self._ids = count()

    @on_device()
    def allocate(self) -> int:
        page = next(self._ids)
        self.states[page] = torch.empty(self._floats, dtype=torch.float32, device=self._device)
        return page

    def free(self, page: int) -> None:
        del self.states[page]

    @on_device()
    def copy(self, source: int, target: int) -> None:
        self.states[target].copy_(self.states[source])

    @on_device()
    def download(self, page: int) -> PageBytes:
        return bytes_of(self.states[page])

    @on_device()
    def upload(self, page: int, content: PageBytes) -> None:
        fill_from_bytes(self.states[page], content)


def convolve(segment: Segment, x: Tensor, convolution: Convolution[Tensor]) -> Tensor:
    history = _array(segment, convolution.history)
    reach = convolution.taps - 1
    known = _read_ring(history, max(0, segment.position - reach), segment.position)
    inputs = torch.cat([x.new_zeros(reach - len(known), x.shape[1]), known, x])
    _write_ring(history, segment, x, segment.state_end - reach)
    out = (inputs.unfold(0, convolution.taps, 1) * convolution.weight.T).sum(2)
    if convolution.bias is not None:
        out += convolution.bias
    return ACTIVATIONS[convolution.activation](out)


def delta_rule(segment: Segment, x: Tensor, rule: DeltaRule[Tensor]) -> Tensor:
    """A row of x holds q, k, v, b and a."""
    held = _array(segment, rule.state)
    journal = _array(segment, rule.journal)
    inputs = torch.cat([_read_ring(journal, segment.state_start, segment.position), x])
    _write_ring(journal, segment, x, segment.state_end)
    if segment.state_start == 0:
        held.zero_()

    settled = segment.state_end - segment.state_start
    results = []
    for start in range(0, settled, CHUNK):
        result, state = _take_in(inputs[start : min(start + CHUNK, settled)], held, rule)
        held.copy_(state)
        results.append(result)
    if segment.tentative:
        result, _ = _take_in(inputs[settled:], held, rule)
        results.append(result)
    return torch.cat(results)[segment.replayed :]


def _take_in(inputs: Tensor, state: Tensor, rule: DeltaRule[Tensor]) -> tuple[Tensor, Tensor]:
    """The rows' results, and the state after them.

    Each row's update depends linearly on the earlier ones', so one triangular solve finds them all.
    """
    keys_width = rule.key_heads * rule.key_dim
    widths = [keys_width, keys_width, rule.value_heads * rule.value_dim, *[rule.value_heads] * 2]
    q, k, v, b, a = inputs.split(widths, 1)
    queries = _unit_heads(q, rule) * rule.key_dim**-0.5  # [value heads, rows, dim], as those below
    keys = _unit_heads(k, rule)
    values = v.unflatten(1, (rule.value_heads, -1)).transpose(0, 1)
    strengths = b.T.sigmoid()[..., None]
    log_decay = (rule.decay_rates * softplus(a + rule.time_bias)).T.cumsum(1)[..., None]
    decay = log_decay.exp()  # of the state, from the start to each row
    between = (log_decay - log_decay.mT).clamp(max=0).exp().tril()  # from one row to a later one

    updates = strengths * (values - decay * (keys @ state))
    if len(inputs) > 1:
        overlaps = strengths * (keys @ keys.mT) * between
        updates = torch.linalg.solve_triangular(overlaps, updates, upper=False, unitriangular=True)
    results = decay * (queries @ state) + (queries @ keys.mT * between) @ updates
    state = torch.baddbmm(decay[:, -1:] * state, keys.mT * between[:, -1:], updates)
    return results.transpose(0, 1).flatten(1), state


def _unit_heads(x: Tensor, rule: DeltaRule[Tensor]) -> Tensor:
    heads = torch.unflatten(x, 1, (rule.key_heads, -1)).transpose(0, 1)
    heads = heads * (heads.square().sum(2, keepdim=True) + rule.NORM_EPSILON).rsqrt()
    sharers = rule.value_heads // rule.key_heads
    return heads.repeat(sharers, 1, 1) if rule.tiled else heads.repeat_interleave(sharers, 0)


def _array(segment: Segment, array: StateArray) -> Tensor:
    store = cast(StateStore, segment.cache.tables[array.group].store)
    (page,) = segment.cache.page_ids(array.group, 0, 1)
    return store.states[page][array.offset : array.offset + array.size].view(array.shape)


def _read_ring(ring: Tensor, start: int, stop: int) -> Tensor:
    return ring[torch.arange(start, stop, device=ring.device) % len(ring)]


def _write_ring(ring: Tensor, segment: Segment, x: Tensor, start: int) -> None:
    start = max(start, segment.position)
    rows = torch.arange(start, segment.end, device=ring.device) % len(ring)
    ring[rows] = x[start - segment.position :]
