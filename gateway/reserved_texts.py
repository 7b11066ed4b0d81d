"""Finds the texts of special tokens in what a user wrote, at the same pace whatever that is."""

import os
import re
from collections.abc import Collection, Iterator
from itertools import groupby

WINDOW = 2**16  # characters; a search holds the GIL
LONGEST_LANGUAGE_TAG = 64
_LANGUAGE_TAG = r"<2[\w-]+>"  # MADLAD's are ordinary pieces, but as powerful as special ones
_MATCH_NOTHING = "(?!)"


class ReservedTexts:
    def __init__(self, texts: Collection[str], *, with_language_tags: bool) -> None:
        self.texts = frozenset(filter(None, texts))
        self._longest = max([LONGEST_LANGUAGE_TAG, *map(len, self.texts)])
        patterns = [_start_of_any(sorted(self.texts))] if self.texts else []
        if with_language_tags:
            patterns.append(_LANGUAGE_TAG)
        self._pattern = re.compile("|".join(patterns) or _MATCH_NOTHING)

    def occur_in(self, text: str) -> bool:
        return next(self._starts(text), None) is not None

    def broken_up(self, text: str, guard: str) -> str:
        """With the guard after the first character of each, even where they overlap."""
        pieces = []
        done = 0
        for start in self._starts(text):
            pieces.append(text[done : start + 1])
            done = start + 1
        return guard.join([*pieces, text[done:]])

    def _starts(self, text: str) -> Iterator[int]:
        for position in range(0, len(text), WINDOW):
            end = position + WINDOW
            while found := self._pattern.search(text, position, end + self._longest):
                if found.start() >= end:
                    break
                yield found.start()
                position = found.start() + 1


def _start_of_any(texts: list[str]) -> str:
    """A trie of the sorted texts, since `re` tries alternatives in turn, and Gemma has 6,000."""
    shared = os.path.commonprefix(texts)  # noqa: RUF071 - these are no paths
    if shared == texts[0]:
        return re.escape(shared)
    rests = [text[len(shared) :] for text in texts]
    branches = [_start_of_any(list(group)) for _, group in groupby(rests, lambda rest: rest[0])]
    return f"{re.escape(shared)}(?:{'|'.join(branches)})"
