"""Caches that are never written again, kept so that later prompts can start from a fork."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backends.protocol import Backend

MOST_ENTRIES = 128  # a lookup compares against each


@dataclass(frozen=True)
class PrefixKey:
    """Only caches with equal keys are shared."""

    backend: Backend[Any]
    tenant: str
    exact: bool
    reuse_key: Hashable


@dataclass(frozen=True, eq=False)
class _Entry:
    key: PrefixKey
    tokens: NDArray[np.int32]
    cache: Any
    size: int


class PrefixCache:
    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.size = 0
        self._entries: list[_Entry] = []  # least recently used first

    def fork(self, key: PrefixKey, tokens: Sequence[int], granule: int) -> tuple[Any, int] | None:
        """A cache of the longest known start of `tokens`, in whole granules, and its length."""
        for shared, entry in sorted(self._matches(key, tokens), key=lambda match: -match[0]):
            length = shared - shared % granule
            if length and (cache := key.backend.fork(entry.cache, length)) is not None:
                self._touch(entry)
                return cache, length
        return None

    def store(self, key: PrefixKey, tokens: Sequence[int], cache: Any) -> None:
        size = key.backend.cache_bytes(len(tokens), len(tokens))
        if not tokens or size > self.capacity:
            return
        for shared, entry in self._matches(key, tokens):
            if shared == len(tokens) == len(entry.tokens):
                self._touch(entry)
                return
            if shared == len(entry.tokens):  # the conversation has moved on
                self._remove(entry)
        self.shrink_to(self.capacity - size)
        if len(self._entries) == MOST_ENTRIES:
            self._remove(self._entries[0])
        kept = key.backend.fork(cache, len(tokens))
        self._entries.append(_Entry(key, np.array(tokens, np.int32), kept, size))
        self.size += size

    def forget(self, backend: Backend[Any]) -> None:
        for entry in [entry for entry in self._entries if entry.key.backend is backend]:
            self._remove(entry)

    def shrink_to(self, size: int) -> None:
        while self._entries and self.size > size:
            self._remove(self._entries[0])

    def _matches(self, key: PrefixKey, tokens: Sequence[int]) -> list[tuple[int, _Entry]]:
        wanted = np.array(tokens, np.int32)
        return [(_shared_length(e.tokens, wanted), e) for e in self._entries if e.key == key]

    def _touch(self, entry: _Entry) -> None:
        self._entries.remove(entry)
        self._entries.append(entry)

    def _remove(self, entry: _Entry) -> None:
        self._entries.remove(entry)
        self.size -= entry.size


def _shared_length(a: NDArray[np.int32], b: NDArray[np.int32]) -> int:
    length = min(len(a), len(b))
    differences = np.flatnonzero(a[:length] != b[:length])
    return int(differences[0]) if len(differences) else length
