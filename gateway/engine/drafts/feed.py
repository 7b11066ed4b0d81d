"""What a draft model is fed for one generator, and that generator's cache for it."""

from collections.abc import Sequence
from functools import partial
from typing import Protocol

from backends.cache.kv_cache import KvCache
from backends.cache.pool import Page
from backends.protocol import Backend, SamplingParams, Span
from gateway.engine.kv_cache_allocator import KvCacheAllocator
from gateway.engine.limits import MAX_DRAFT_TOKENS

# Of a text that it has not seen, a draft model reads no more than the start and the end. The whole
# would cost more than its guesses save, above all where the model itself had it in its cache.
MAX_UNREAD = 512  # tokens
KEPT_START = 4


class Feed(Protocol):
    @property
    def backend(self) -> Backend: ...

    @property
    def cache(self) -> KvCache: ...

    def pages(self) -> list[Page]:
        """All that it leases."""

    def missing_bytes(self, length: int) -> int:
        """What it must still be given until the generator has so many tokens, guesses included."""

    def unread(self, tokens: Sequence[int]) -> int:
        """About how many rows it must be fed before it can guess."""

    def follow(self, tokens: Sequence[int], max_guesses: int) -> bool:
        """Takes the generator's tokens, before a draft. False if it cannot guess from them."""

    def span(self, guess: Sequence[int], params: SamplingParams, max_rows: int) -> Span:
        """For the token after the guess. It samples nothing if more is unread than `max_rows`."""

    def note_pass(self, span: Span, guess: Sequence[int]) -> None: ...

    def start_over(self) -> None:
        """Gives all of its memory back."""


class TokenFeed:
    """For a small model with the same vocabulary."""

    def __init__(self, backend: Backend, prompt: Sequence[int], memory: KvCacheAllocator) -> None:
        self._empty_cache = partial(memory.new_cache, backend, prompt)
        self.backend = backend
        self.cache = self._empty_cache()
        self._max_unread = min(MAX_UNREAD, backend.info.context_length * 3 // 4)
        self._seen = 0  # of the generator's tokens
        self._tokens: list[int] = []  # those of them that it reads
        self._position = 0  # among these
        self._fed_guess: Sequence[int] = ()  # after the position

    def pages(self) -> list[Page]:
        return self.cache.pages()

    def missing_bytes(self, length: int) -> int:
        unseen = min(length - self._seen, self._max_unread + MAX_DRAFT_TOKENS)
        return self.cache.missing_bytes(self._position, len(self._tokens) + unseen)

    def unread(self, tokens: Sequence[int]) -> int:
        return min(len(tokens) - self._seen, self._max_unread)

    def follow(self, tokens: Sequence[int], max_guesses: int) -> bool:
        info = self.backend.info
        unseen = tokens[self._seen :]
        is_full = len(self._tokens) + len(unseen) + max_guesses > info.context_length
        if is_full or len(unseen) > self._max_unread:
            self.start_over()
            unseen = [*tokens[:KEPT_START], *tokens[KEPT_START:][KEPT_START - self._max_unread :]]
        self._seen = len(tokens)
        # Each model's vocabulary may be padded differently.
        self._tokens += [token for token in unseen if token < info.vocab_size]
        if not self._tokens:
            return False
        self._keep_right_guesses()
        return True

    def span(self, guess: Sequence[int], params: SamplingParams, max_rows: int) -> Span:
        # The last of the tokens is tentative too, since it may be fed again for its logits.
        if guess:
            position = self._position + len(guess) - 1
            return Span(self.cache, position, guess[-1:], [params], tentative=len(guess) + 1)
        unread = self._tokens[self._position :]
        if len(unread) > max_rows:
            return Span(self.cache, self._position, unread[:max_rows])
        return Span(self.cache, self._position, unread, [params], tentative=1)

    def note_pass(self, span: Span, guess: Sequence[int]) -> None:
        self._fed_guess = list(guess)
        if not guess:
            self._position = span.end
            self.cache.release_outside_window(self._position - 1)

    def start_over(self) -> None:
        self.cache.release()
        self.cache = self._empty_cache()
        self._seen = 0
        self._tokens = []
        self._position = 0
        self._fed_guess = ()

    def _keep_right_guesses(self) -> None:
        """The last token is always fed, for its logits."""
        for guess, token in zip(self._fed_guess, self._tokens[self._position :], strict=False):
            if guess != token:
                break
            self._position += 1
        self._fed_guess = ()
        self._position = min(self._position, len(self._tokens) - 1)
        self.cache.release_outside_window(self._position)
