"""An encoder's pass, whose segments have no cache: what its layers share, and how they attend."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from backends.ops.protocol import Attention, Segment, V

WINDOW_ROWS = 256  # queries that go together under a window, with only the keys that they see
# Both count the scores of one head in one call.
MAX_SCORES = 2**22
FREE_PADDING = 2**18  # on top of as many as are needed; below it, another call costs more

Table = TypeVar("Table")


def kept(segments: Sequence[Segment], key: Hashable, build: Callable[[], Table]) -> Table:
    """Builds a table once for all the steps of an encoder. It is freed with the segments."""
    if not segments or segments[0].cache.tables:  # pages may move between two steps
        return build()
    first, *others = segments
    full_key = (key, *others)
    if full_key not in first.kept_tables:
        first.kept_tables[full_key] = build()
    return cast(Table, first.kept_tables[full_key])


@dataclass(frozen=True)
class Block:
    """Some queries of one segment, and the keys that any of them sees, as rows of the pass."""

    queries: range
    keys: range


@dataclass(frozen=True)
class PaddedBatch:
    """Blocks that share one call of a library's attention.

    A short block is padded with its own last row. Another's could be NaN, which no mask hides.
    """

    blocks: Sequence[Block]
    lookahead: int
    window: int | None

    def query_rows(self) -> NDArray[np.int32]:
        return _padded([block.queries for block in self.blocks])

    def key_rows(self) -> NDArray[np.int32]:
        return _padded([block.keys for block in self.blocks])

    def real_keys(self) -> NDArray[np.bool_]:
        """[blocks, keys], false for the padding."""
        counts = np.array([len(block.keys) for block in self.blocks])
        return np.asarray(np.arange(counts.max()) < counts[:, None])

    @property
    def is_causal(self) -> bool:
        """Whether a causal kernel needs no mask. It hides the padding too, which comes last."""
        is_square = all(block.queries == block.keys for block in self.blocks)
        return self.lookahead == 0 and is_square and not self._window_hides_keys

    @property
    def hides_real_keys(self) -> bool:
        ahead = max(block.keys[-1] - block.queries[0] for block in self.blocks)
        return ahead > self.lookahead or self._window_hides_keys

    @property
    def _window_hides_keys(self) -> bool:
        behind = max(block.queries[-1] - block.keys[0] for block in self.blocks)
        return self.window is not None and behind >= self.window


def padded_batches(
    segments: Sequence[Segment], attention: Attention[V], *, fused: bool
) -> list[PaddedBatch]:
    """Blocks of like sizes go together. Attention that is not fused holds all of its scores."""
    blocks = sorted(_blocks(segments, attention, fused=fused), key=_scores, reverse=True)
    rows = sum(segment.count for segment in segments)
    lookahead = min(attention.lookahead(bidirectional=False), rows)
    return [PaddedBatch(run, lookahead, attention.window) for run in _runs(blocks)]


def can_be_batched(segments: Sequence[Segment], attention: Attention[V]) -> bool:
    is_plain = attention.position_bias is None and attention.sinks is None
    stand_apart = any(segment.invariant or segment.bidirectional for segment in segments)
    return attention.cache is None and is_plain and not stand_apart


def result_rows(batches: Sequence[PaddedBatch]) -> NDArray[np.int32]:
    """Where each row of the pass is among the batches' results, which have the padding too."""
    places = np.empty(sum(len(b.queries) for batch in batches for b in batch.blocks), np.int32)
    start = 0
    for batch in batches:
        longest = max(len(block.queries) for block in batch.blocks)
        for block in batch.blocks:
            queries = block.queries
            places[queries.start : queries.stop] = np.arange(start, start + len(queries))
            start += longest
    return places


def _blocks(
    segments: Sequence[Segment], attention: Attention[V], *, fused: bool
) -> Iterator[Block]:
    lookahead = attention.lookahead(bidirectional=False)
    first_row = 0
    for segment in segments:
        rows = range(first_row, first_row + segment.count)
        window = attention.window or len(rows)
        if window < len(rows):
            size = WINDOW_ROWS
        else:
            size = len(rows) if fused else max(MAX_SCORES // len(rows), 1)
        for start in range(0, len(rows), size):
            keys = rows[max(start + 1 - window, 0) : min(start + size + lookahead, len(rows))]
            yield Block(rows[start : start + size], keys)
        first_row = rows.stop


def _runs(blocks: Sequence[Block]) -> Iterator[list[Block]]:
    run: list[Block] = []
    queries = keys = needed = 0
    for block in blocks:
        queries = max(queries, len(block.queries))
        keys = max(keys, len(block.keys))
        needed += _scores(block)
        if run and (len(run) + 1) * queries * keys > min(2 * needed + FREE_PADDING, MAX_SCORES):
            yield run
            run = []
            queries = len(block.queries)
            keys = len(block.keys)
            needed = _scores(block)
        run.append(block)
    yield run


def _scores(block: Block) -> int:
    return len(block.queries) * len(block.keys)


def _padded(runs: Sequence[range]) -> NDArray[np.int32]:
    firsts = np.array([run[0] for run in runs], np.int32)[:, None]
    lasts = np.array([run[-1] for run in runs], np.int32)[:, None]
    offsets = np.arange(max(map(len, runs)), dtype=np.int32)
    return np.asarray(np.minimum(firsts + offsets, lasts))
