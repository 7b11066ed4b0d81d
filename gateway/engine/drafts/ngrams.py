"""Guesses from the text itself: what followed the last time that it ended as it does now."""

from collections.abc import Sequence

from gateway.engine.limits import MAX_DRAFT_TOKENS

MAX_PAUSE = 32  # steps
ALL_MATCHES = (8, 5, 3, 2)  # tokens
LONG_MATCHES = (8, 5)  # shorter ones are common, and seldom right


class NgramDrafter:
    """Drafts grow while they are right. After misses they shrink, and then pause."""

    def __init__(self) -> None:
        self._text = ""  # the tokens as code points, so that str can do the searching
        self._length = 3
        self._misses = 0
        self._pause = 0

    def begin_step(self, tokens: Sequence[int]) -> None:
        self._pause = max(0, self._pause - 1)
        self._text += "".join(map(chr, tokens[len(self._text) :]))

    def guess(self, matches: Sequence[int], max_tokens: int) -> list[int]:
        """`matches` are the lengths to look for, longest first."""
        text = self._text
        count = min(max_tokens, self._length)
        if count < 1:
            return []
        # In a pause, the longest match is still worth trying.
        for length in matches[:1] if self._pause else matches:
            found = text.rfind(text[-length:], 0, -1) if len(text) > length else -1
            if found >= 0:
                return list(map(ord, text[found + length : found + length + count]))
        return []

    def note_outcome(self, hits: int, *, missed: bool) -> None:
        self._misses = 0 if hits else self._misses + 1
        self._pause = min(2 ** (self._misses - 1), MAX_PAUSE) if self._misses else 0
        if missed:
            self._length = (self._length + hits) // 2 + 1
        else:
            self._length = min(2 * self._length + 1, MAX_DRAFT_TOKENS)
