"""What a model's own MTP head is fed for one generator: tokens, each with a hidden row.

The model's passes write those rows here, and they wait until the head has read them. The head's
cache begins where its rows began, so after a cache hit, a picture or a preemption it knows less of
the text. RoPE sees only distances, so the head can count its positions from there.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from backends.cache.pool import Page
from backends.protocol import Floats, MtpHead, SamplingParams, Span
from gateway.engine.job import Job
from gateway.engine.kv_cache_allocator import KvCacheAllocator
from gateway.engine.limits import MAX_DRAFT_TOKENS

HISTORY = 256  # positions that it goes back, in a prompt or after a pause
SPARE_ROWS = 64


class MtpFeed:
    def __init__(self, head: MtpHead, job: Job, memory: KvCacheAllocator) -> None:
        self._empty_cache = partial(memory.new_cache, head, job.prompt)
        self.backend = head
        self.cache = self._empty_cache()
        self._memory = memory
        self._text_start = job.pictures[-1].end if job.pictures else 0  # it cannot see pictures
        self._capacity = HISTORY + SPARE_ROWS
        self._shape = (self._capacity + 1, head.hidden_size)  # the last row is the head's own
        self._rows: Floats = np.empty(0, np.float32)
        self._rows_page: Page | None = None  # counts them in the pool
        self._first = 0  # the generator's position of the first row
        self._position = 0  # the head's, of that row
        self._tokens: Sequence[int] = ()  # that follow the unread rows, one each

    def pages(self) -> list[Page]:
        return [*self.cache.pages(), self._rows_page] if self._rows_page else []

    def missing_bytes(self, length: int) -> int:
        unread = min(length - self._first, self._capacity + MAX_DRAFT_TOKENS)
        for_cache = self.cache.missing_bytes(self._position, self._position + unread)
        return for_cache + (0 if self._rows_page else self._rows_bytes)

    def hidden_out(self, fed: range, length: int) -> Floats | None:
        """Room for the last rows of the model's next span. The generator has `length` tokens.

        Before a span that is not given this, `start_over` must be called, since it leaves a gap.
        """
        start = max(fed.start, length - HISTORY, self._text_start)
        if start >= fed.stop:
            return None
        if not self._rows_page:
            self._rows_page = self._memory.count_host_bytes(self._rows_bytes)
            self._rows = np.empty(self._shape, np.float32)
            self._first = start
        if fed.stop - self._first > self._capacity:
            self._skip_to(length - HISTORY)
        return self._rows[start - self._first : fed.stop - self._first]

    def unread(self, tokens: Sequence[int]) -> int:
        return len(tokens) - 1 - self._first if self._rows_page else 0

    def follow(self, tokens: Sequence[int], max_guesses: int) -> bool:
        self._tokens = tokens[self._first + 1 :] if self._rows_page else ()
        return bool(self._tokens)

    def span(self, guess: Sequence[int], params: SamplingParams, max_rows: int) -> Span:
        own_row = self._rows[-1:]
        if guess:
            span = Span(self.cache, self._position + len(guess) - 1, guess[-1:], hidden_in=own_row)
        else:
            tokens = self._tokens[:max_rows]
            span = Span(self.cache, self._position, tokens, hidden_in=self._rows[: len(tokens)])
            if len(tokens) < len(self._tokens):
                return span
        return replace(span, row_params=[params], hidden_out=own_row)

    def note_pass(self, span: Span, guess: Sequence[int]) -> None:
        """A guess is fed again even if it was right, then with the model's own row."""
        if not guess:
            self._position = span.end
            self._drop_rows(len(span.tokens), kept=len(self._tokens) - len(span.tokens))

    def start_over(self) -> None:
        if self._rows_page:
            self._clear_cache()
            self._memory.pool.release(self._rows_page)
            self._rows_page = None
            self._rows = np.empty(0, np.float32)
            self._first = 0

    @property
    def _rows_bytes(self) -> int:
        rows, width = self._shape
        return 4 * rows * width

    def _skip_to(self, position: int) -> None:
        skipped = position - self._first
        self._drop_rows(skipped, kept=self._capacity - skipped)
        self._clear_cache()

    def _drop_rows(self, count: int, kept: int) -> None:
        self._rows[:kept] = self._rows[count : count + kept]
        self._first += count

    def _clear_cache(self) -> None:
        self.cache.release()
        self.cache = self._empty_cache()
        self._position = 0
