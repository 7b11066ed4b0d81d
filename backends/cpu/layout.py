"""The tables from which the attention kernels learn which rows belong to which pages."""

from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np

from backends.cpu.arguments import Block, Place
from backends.cpu.buffers import address_of
from backends.cpu.pages import PagedStore, PageShape
from backends.cpu.target import PAGE, round_up
from backends.ops.protocol import Segment

BLOCK_ROWS = 8  # tokens that read a page while it is in the first-level cache
LENGTH_STEP = 8 * PAGE  # so that one program serves many steps of a reply
TABLES = 3


class LayoutShape(NamedTuple):
    """All that a program depends on."""

    page: PageShape
    pairs: int
    blocks: int
    block_rows: int
    longest: int


class Layout:
    def __init__(self, segments: Sequence[Segment]) -> None:
        # The kernels hold only addresses, so the stores and tables are kept alive here.
        self._stores = [cast(PagedStore, segment.store) for segment in segments]
        self._page_tables = []
        places: list[Place] = []
        blocks: list[Block] = []
        turns, row = [], 0
        for segment, store in zip(segments, self._stores, strict=True):
            start, count = segment.position, segment.count
            if start is not None:
                store.reserve(start, count)
            pages = [page.address for page in store.pages]
            self._page_tables.append(np.array(pages, np.int64))
            table = address_of(self._page_tables[-1])
            for done in range(0, count, BLOCK_ROWS):
                rows, position = min(BLOCK_ROWS, count - done), (start or 0) + done
                blocks.append(Block(row + done, rows, position, table, store.length))
            row += count
            if start is not None:
                places += [Place(pages[at // PAGE], at % PAGE) for at in range(start, store.length)]
                turns += [segment.rotary.turns(start, count)] if segment.rotary else []

        self._turns = np.concatenate(turns) if turns else np.zeros((0, 2, 0), np.float32)
        self._places, self._blocks = np.array(places, np.int64), np.array(blocks, np.int64)

        self.addresses = [address_of(table) for table in (self._places, self._blocks, self._turns)]
        self.shape = LayoutShape(
            page=self._stores[0].shape,
            pairs=self._turns.shape[2],
            blocks=len(blocks),
            block_rows=max(block.rows for block in blocks),
            longest=round_up(max(store.length for store in self._stores), LENGTH_STEP),
        )
