"""Finds the pages that hold a sequence's start.

A block is up to one page's tokens. Its key is a hash of them and of the key before, so it stands
for everything up to its end. The index only refers to pages: the pool decides when they go.
"""

import hashlib
from bisect import bisect_left
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from backends.cache.kinds import PAGE, CacheKind, Recurrent, Window
from backends.cache.pool import Page, PagePool

MAX_SEEN = 2**16  # keys; they stand for four million tokens


@dataclass(frozen=True)
class TokenBlock:
    key: bytes
    parent: bytes
    tokens: tuple[int, ...]  # a picture's digest stands in for its first token

    @classmethod
    def after(cls, parent: bytes, tokens: Sequence[int]) -> "TokenBlock":
        own = tuple(tokens)
        return cls(hashlib.sha256(parent + repr(own).encode()).digest(), parent, own)

    def __len__(self) -> int:
        return len(self.tokens)

    def extends(self, other: "TokenBlock") -> bool:
        return self.tokens[: len(other)] == other.tokens


@dataclass(frozen=True)
class Hit:
    length: int
    pages: Sequence[Sequence[Page]]  # for each group of layers, those needed to go on from there


@dataclass(eq=False)
class _Entry:
    block: TokenBlock
    pages: dict[int, Page] = field(default_factory=dict)  # by group


class PrefixIndex:
    def __init__(self, pool: PagePool) -> None:
        self._pool = pool
        self._entries: dict[bytes, _Entry] = {}
        self._children: dict[bytes, list[_Entry]] = {}  # by parent, in the order of their tokens
        self._entries_of: dict[Page, set[_Entry]] = {}
        self._seen: OrderedDict[bytes, None] = OrderedDict()

    def __len__(self) -> int:
        return len(self._entries)

    def find(
        self, blocks: Sequence[TokenBlock], kinds: Sequence[CacheKind], *, whole_blocks: bool
    ) -> Hit | None:
        """The longest start of the blocks from which every group of layers can go on."""
        entries = [self._entries.get(block.key) for block in blocks]
        for index in reversed(range(len(blocks))):
            for shared, entry in self._closest(blocks[index]):
                if shared < PAGE and whole_blocks:
                    continue
                if hit := _hit(kinds, entries, entry, index, shared):
                    return hit
        return None

    def page_of(self, block: TokenBlock, group: int) -> Page | None:
        entry = self._entries.get(block.key)
        return entry.pages.get(group) if entry else None

    def insert(self, block: TokenBlock, group: int, page: Page, read_only_until: int) -> None:
        """From now on, the page's positions before `read_only_until` stay as they are."""
        entry = self._entries.get(block.key) or self._add(block)
        replaced = entry.pages.get(group)
        entry.pages[group] = page
        self._entries_of.setdefault(page, set()).add(entry)
        page.on_evict = self._forget
        page.read_only_until = max(page.read_only_until, read_only_until)
        if replaced and replaced is not page:
            self._unlink(replaced, entry)

    def record_and_count_seen(self, blocks: Sequence[TokenBlock]) -> int:
        """How many of them came in an earlier prompt, whether or not their pages were kept."""
        known = next((i for i, b in enumerate(blocks) if b.key not in self._seen), len(blocks))
        for block in reversed(blocks):
            self._seen[block.key] = None
            self._seen.move_to_end(block.key)
        while len(self._seen) > MAX_SEEN:
            self._seen.popitem(last=False)
        return known

    def _closest(self, block: TokenBlock) -> list[tuple[int, _Entry]]:
        """The entries that share the most tokens with a block are its neighbours in order."""
        siblings = self._children.get(block.parent, [])
        at = bisect_left(siblings, block.tokens, key=_tokens_of)
        neighbours = siblings[max(0, at - 1) : at + 2]
        matches = [(_shared_tokens(block, entry.block), entry) for entry in neighbours]
        return sorted((match for match in matches if match[0]), key=lambda match: -match[0])

    def _add(self, block: TokenBlock) -> _Entry:
        entry = _Entry(block)
        self._entries[block.key] = entry
        siblings = self._children.setdefault(block.parent, [])
        at = bisect_left(siblings, block.tokens, key=_tokens_of)
        siblings.insert(at, entry)
        if at and block.extends(siblings[at - 1].block):
            outgrown = siblings[at - 1]  # its sequence has moved on
            self._remove(outgrown)
            for page in outgrown.pages.values():
                self._unlink(page, outgrown)
        return entry

    def _remove(self, entry: _Entry) -> None:
        block = entry.block
        del self._entries[block.key]
        siblings = self._children[block.parent]
        del siblings[bisect_left(siblings, block.tokens, key=_tokens_of)]
        if not siblings:
            del self._children[block.parent]

    def _unlink(self, page: Page, entry: _Entry) -> None:
        self._entries_of[page].remove(entry)
        if not self._entries_of[page]:
            self._pool.evict(page)

    def _forget(self, page: Page) -> None:
        for entry in self._entries_of.pop(page):
            entry.pages = {group: own for group, own in entry.pages.items() if own is not page}
            if not entry.pages:
                self._remove(entry)


def _hit(
    kinds: Sequence[CacheKind],
    entries: Sequence[_Entry | None],
    last: _Entry,
    index: int,
    shared: int,
) -> Hit | None:
    """A hit on the blocks before `index`, and on `shared` tokens of `last`."""
    length = index * PAGE + shared
    if len(last.pages) < len(kinds):
        return None
    groups = []
    for group, kind in enumerate(kinds):
        if isinstance(kind, Recurrent) and not kind.rewinds and shared < len(last.block):
            return None
        first = first_block_needed(kind, length)
        earlier = list(_pages_until_a_gap(entries[first:index], group))
        if len(earlier) < index - first:
            return None
        groups.append([*earlier, last.pages[group]])
    return Hit(length, groups)


def first_block_needed(kind: CacheKind, length: int) -> int:
    """To go on after `length` tokens. The last block is always needed."""
    last = (length - 1) // PAGE
    if isinstance(kind, Window):
        return min(kind.first_page(length), last)
    return last if isinstance(kind, Recurrent) else 0


def _pages_until_a_gap(entries: Sequence[_Entry | None], group: int) -> Iterator[Page]:
    for entry in entries:
        if entry is None or group not in entry.pages:
            return
        yield entry.pages[group]


def _tokens_of(entry: _Entry) -> tuple[int, ...]:
    return entry.block.tokens


def _shared_tokens(a: TokenBlock, b: TokenBlock) -> int:
    pairs = zip(a.tokens, b.tokens, strict=False)
    return next((i for i, (x, y) in enumerate(pairs) if x != y), min(len(a), len(b)))
