"""The logprobs of a reply's text, without those of its reasoning, its calls and their tags."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable
from functools import cache, partial

from gateway.dialects.shared.schema import JsonObject
from gateway.requests.events import BlockDelta, MessageDelta, TokenLogprob
from gateway.vocabulary import Vocabulary

# An entry is written several times, and takes far more memory than the numbers that it is made of.
LogprobEntry = Callable[[], JsonObject]


class TextLogprobs:
    """A parser may hold text back, so a step's tokens are not its text's: bytes tie the two."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.by_block: dict[int, list[LogprobEntry]] = {}
        self._piece = cache(vocabulary.piece)
        self._tokens: list[TokenLogprob] = []
        self._written = bytearray()
        self._ends: list[int] = []  # of each token in `_written`
        self._bytes_taken = 0
        self._tokens_taken = 0

    def add(self, delta: MessageDelta) -> None:
        for token in delta.logprobs:
            self._tokens.append(token)
            self._written += self._piece(token.token)
            self._ends.append(len(self._written))

    def take(self, change: BlockDelta) -> list[LogprobEntry]:
        """The entries for the next piece of text."""
        if not self._tokens:
            return []
        text = change.text.encode()
        starts_block = change.block.index not in self.by_block
        opens_reply = change.block.index == 0 and self._written.startswith(text)
        # After reasoning or tags, a text's start comes once it is known: it is the last such bytes.
        find = self._written.rfind if starts_block and not opens_reply else self._written.find
        start = find(text, self._bytes_taken)
        end = start + len(text)
        if start < 0:  # bytes that are not UTF-8 became a replacement character
            end = len(self._written)
            start = end - len(text)
        first = self._tokens_taken
        if starts_block:
            first = max(first, bisect_right(self._ends, start))
        self._bytes_taken = end
        self._tokens_taken = bisect_left(self._ends, end) + 1
        taken = self._tokens[first : self._tokens_taken]
        entries: list[LogprobEntry] = [partial(self._entry, token) for token in taken]
        self.by_block.setdefault(change.block.index, []).extend(entries)
        return entries

    def _entry(self, chosen: TokenLogprob) -> JsonObject:
        alternatives = [self._token(token, logprob) for token, logprob in chosen.alternatives]
        return self._token(chosen.token, chosen.logprob) | {"top_logprobs": alternatives}

    def _token(self, token: int, logprob: float | None) -> JsonObject:
        piece = self._piece(token)
        return {"token": piece.decode(errors="replace"), "logprob": logprob, "bytes": list(piece)}
