"""Tokens in, whole characters out."""

import codecs

from gateway.vocabulary import Vocabulary


class Detokenizer:
    def __init__(self, vocabulary: Vocabulary, *, strip_leading_space: bool) -> None:
        self.length = 0  # characters so far
        self._vocabulary = vocabulary
        self._first = strip_leading_space
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")

    @property
    def is_mid_character(self) -> bool:
        pending_bytes, _ = self._decoder.getstate()
        return bool(pending_bytes)

    def add(self, token: int) -> str:
        piece = self._vocabulary.piece(token, first=self._first)
        self._first = False
        text = self._decoder.decode(piece)
        self.length += len(text)
        return text

    def flush(self) -> str:
        """A character that the reply cut in two comes out as U+FFFD."""
        return self._decoder.decode(b"", final=True)
