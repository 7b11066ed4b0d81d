"""The tables from which kernels learn which rows belong to which pages.

A program names the tables that it needs, and each step makes them for its own segments.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, groupby
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from backends.cache.kinds import PAGE, pages_for
from backends.cpu.arguments import (
    ENCODER_QUERIES,
    SPLIT,
    EncoderBlock,
    KvSlot,
    QueryBlock,
    StateSegment,
)
from backends.cpu.buffers import address_of
from backends.cpu.pages import CpuPageStore
from backends.cpu.target import round_up
from backends.ops.protocol import Segment
from backends.ops.rope import QueryScale, Rope

BLOCK_ROWS = 12  # tokens that read a page while it is in the first-level cache


@dataclass(frozen=True)
class CachePages:
    group: int
    window: int | None = None
    cross: bool = False  # the rows read the source's pages, and write none


@dataclass(frozen=True)
class ScratchPages:
    """For T5's encoder. No layer needs the keys of the one before, so they all use these."""

    page_bytes: int


Pages: TypeAlias = CachePages | ScratchPages


@dataclass(frozen=True)
class SlotMapping:
    pages: Pages


@dataclass(frozen=True)
class QueryBlocks:
    pages: Pages


@dataclass(frozen=True)
class EncoderBlocks:
    pass


@dataclass(frozen=True)
class StateSegments:
    group: int


Table: TypeAlias = SlotMapping | QueryBlocks | EncoderBlocks | StateSegments | Rope | QueryScale


class BatchShape(NamedTuple):
    """All that a program depends on, beside the shape of its rows."""

    segments: int
    blocks: int
    block_rows: int
    longest: int
    encoder_blocks: int

    @classmethod
    def of(cls, segments: Sequence[Segment]) -> "BatchShape":
        if not segments:
            return cls(0, 0, 0, 0, 0)
        longest = max(max(segment.end, len(segment.cache.prompt)) for segment in segments)
        return cls(
            segments=len(segments),
            blocks=_block_count(segments),
            block_rows=min(BLOCK_ROWS, max(segment.count for segment in segments)),
            longest=round_up(longest, SPLIT),  # so that one program serves many steps of a reply
            encoder_blocks=_block_count(segments, ENCODER_QUERIES),
        )


class Tables:
    """The kernels hold only addresses, so all that they point at is kept alive here."""

    def __init__(self, segments: Sequence[Segment]) -> None:
        self._segments = segments
        self._arrays: list[NDArray[np.generic]] = []
        self._scratch: list[CpuPageStore] = []
        self._page_tables: dict[Pages, list[list[int]]] = {}

    def address(self, table: Table) -> int:
        match table:
            case SlotMapping(pages):
                return self._keep(_flat(self._slot_mapping(pages)))
            case QueryBlocks(CachePages(cross=True) as pages):
                return self._keep(_flat(self._cross_blocks(pages)))
            case QueryBlocks(pages):
                return self._keep(_flat(self._blocks(pages)))
            case EncoderBlocks():
                return self._keep(_flat(self._encoder_blocks()))
            case StateSegments(group):
                return self._keep(_flat(self._state_segments(group)))
            case QueryScale():
                parts = [table.factors(s.position, s.count) for s in self._segments]
                return self._keep(np.concatenate(parts))
            case Rope():
                parts = [segment.cos_sin(table) for segment in self._segments]
                return self._keep(np.concatenate(parts))

    def _state_segments(self, group: int) -> list[StateSegment]:
        records = []
        row = 0
        for segment in self._segments:
            (state,) = segment.cache.page_ids(group, 0, 1)
            positions = (segment.position, segment.state_start, segment.state_end)
            records.append(StateSegment(row, segment.count, *positions, state))
            row += segment.count
        return records

    def _slot_mapping(self, pages: Pages) -> list[KvSlot]:
        return [
            KvSlot(addresses[position // PAGE], position % PAGE)
            for segment, addresses in zip(self._segments, self._addresses(pages), strict=True)
            for position in range(segment.position, segment.end)
        ]

    def _blocks(self, pages: Pages) -> list[QueryBlock]:
        blocks = []
        row = 0
        page_tables = self._addresses(pages)
        page_table = self._keep(_flat(page_tables))
        for segment, addresses in zip(self._segments, page_tables, strict=True):
            length = _length(segment, pages)
            for done in range(0, segment.count, BLOCK_ROWS):
                rows = min(BLOCK_ROWS, segment.count - done)
                position = segment.position + done
                blocks.append(
                    QueryBlock(
                        row + done, rows, position, page_table, length, segment.bidirectional
                    )
                )
            row += segment.count
            page_table += 8 * len(addresses)
        return blocks

    def _encoder_blocks(self) -> list[EncoderBlock]:
        blocks = []
        row = 0
        for segment in self._segments:
            for done in range(0, segment.count, ENCODER_QUERIES):
                rows = min(ENCODER_QUERIES, segment.count - done)
                blocks.append(EncoderBlock(row + done, rows, done, segment.count))
            row += segment.count
        return blocks

    def _cross_blocks(self, pages: CachePages) -> list[QueryBlock]:
        """Neighbours with one source, such as beams, share blocks. Those saved have no rows."""
        blocks: list[QueryBlock] = []
        row = 0
        for addresses, group in groupby(self._segments, lambda s: self._page_table(s, pages)):
            segments = list(group)
            end = row + sum(segment.count for segment in segments)
            page_table = self._keep(np.array(addresses, np.int64))
            length = _length(segments[0], pages)
            for first in range(row, end, BLOCK_ROWS):
                blocks.append(
                    QueryBlock(first, min(BLOCK_ROWS, end - first), 0, page_table, length)
                )
            row = end
        saved = _block_count(self._segments) - len(blocks)
        return blocks + [QueryBlock(0, 0, 0, 0, 0)] * saved

    def _addresses(self, pages: Pages) -> list[list[int]]:
        if pages not in self._page_tables:
            self._page_tables[pages] = [self._page_table(s, pages) for s in self._segments]
        return self._page_tables[pages]

    def _page_table(self, segment: Segment, pages: Pages) -> list[int]:
        count = pages_for(_length(segment, pages))
        if isinstance(pages, ScratchPages):
            self._scratch.append(CpuPageStore(pages.page_bytes))
            return [self._scratch[-1].allocate() for _ in range(count)]
        passed = max(0, segment.position + 1 - pages.window) // PAGE if pages.window else 0
        return [0] * passed + segment.cache.page_ids(pages.group, passed, count)

    def _keep(self, array: NDArray[np.generic]) -> int:
        self._arrays.append(array)
        return address_of(array)


def _block_count(segments: Sequence[Segment], rows: int = BLOCK_ROWS) -> int:
    return sum(-(-segment.count // rows) for segment in segments)


def _flat(records: Iterable[Iterable[int]]) -> NDArray[np.int64]:
    return np.fromiter(chain.from_iterable(records), np.int64)


def _length(segment: Segment, pages: Pages) -> int:
    if isinstance(pages, CachePages) and pages.cross:
        return len(segment.cache.prompt)
    return segment.end
