"""Guesses at a reply's next tokens, so that one pass over the weights can confirm several.

A guess counts only if it is the very token that is sampled, so drafts change the speed of
a reply and nothing else.
"""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from backends.cache.store import CacheLost
from backends.protocol import Backend, Span
from gateway.engine.job import Job
from gateway.engine.kv_cache_allocator import KvCacheAllocator, run_pass
from gateway.engine.sampling_state import SamplingState

log = logging.getLogger(__name__)

MAX_DRAFT_TOKENS = 15
MAX_MODEL_DRAFT_TOKENS = 5
MAX_PAUSE = 32  # steps
NGRAM_LENGTHS = (8, 5, 3, 2)
# A step with a draft cannot begin the next pass early, for any of its streams. Short matches are
# common and seldom right, so they are not worth that.
NGRAM_LENGTHS_WITH_OVERLAP = (8, 5)


class Drafter:
    """Drafts grow while they are right. After misses they shrink, and then pause."""

    def __init__(self, job: Job, sampling: SamplingState, memory: KvCacheAllocator) -> None:
        self._model: _DraftModel | None = None
        if job.draft_model:
            self._model = _DraftModel(job.draft_model, job, sampling, memory)
        overlaps = job.backend.info.supports_overlap and not (sampling.is_penalised or job.grammar)
        self._ngram_lengths = NGRAM_LENGTHS_WITH_OVERLAP if overlaps else NGRAM_LENGTHS
        self._text = ""  # the tokens as code points, so that str can do the searching
        self._guess: list[int] = []
        self._length = 3
        self._misses = 0
        self._pause = 0

    @property
    def cache_bytes(self) -> int:
        return sum(page.nbytes for page in self._model.cache.pages()) if self._model else 0

    def missing_bytes(self, length: int) -> int:
        return self._model.missing_bytes(length) if self._model else 0

    def propose(self, tokens: Sequence[int], max_tokens: int) -> list[int]:
        self._pause = max(0, self._pause - 1)
        self._text += "".join(map(chr, tokens[len(self._text) :]))
        count = min(max_tokens, self._length)
        self._guess = self._next_tokens(tokens, count)
        return self._guess

    def has_guess(self) -> bool:
        """For the tokens that `propose` saw last. It runs no model."""
        return bool(self._from_ngrams(1) or (self._model and not self._pause))

    def note_outcome(self, chosen: Sequence[int]) -> None:
        """Takes the tokens of a step. A grammar may have cut the guess short, or added to it."""
        hits = [guess == token for guess, token in zip(self._guess, chosen, strict=False)]
        self._guess = []
        if not hits:
            return
        accepted = len(hits) if all(hits) else hits.index(False)
        self._misses = 0 if accepted else self._misses + 1
        self._pause = min(2 ** (self._misses - 1), MAX_PAUSE) if self._misses else 0
        if all(hits):
            self._length = min(2 * self._length + 1, MAX_DRAFT_TOKENS)
        else:
            self._length = (self._length + accepted) // 2 + 1

    def release_cache(self) -> None:
        if self._model:
            self._model.start_over()

    def _next_tokens(self, tokens: Sequence[int], count: int) -> list[int]:
        if count < 1:
            return []
        guess = self._from_ngrams(count)
        if guess or self._pause:
            return guess
        return self._from_model(tokens, count)

    def _from_ngrams(self, count: int) -> list[int]:
        """What followed the last time that the text ended as it does now."""
        text = self._text
        # In a pause, a long match is still worth trying.
        for length in self._ngram_lengths[:1] if self._pause else self._ngram_lengths:
            found = text.rfind(text[-length:], 0, -1) if len(text) > length else -1
            if found >= 0:
                return list(map(ord, text[found + length : found + length + count]))
        return []

    def _from_model(self, tokens: Sequence[int], count: int) -> list[int]:
        if not self._model:
            return []
        try:
            return self._model.propose(tokens, min(count, MAX_MODEL_DRAFT_TOKENS))
        except CacheLost:  # that concerns every request that uses the draft model
            raise
        except Exception:
            log.exception("The draft model failed; this request goes on without it")
            self.release_cache()
            self._model = None
            return []


class _DraftModel:
    """A small model with the same tokens, and this request's own cache for it."""

    def __init__(
        self, backend: Backend, job: Job, sampling: SamplingState, memory: KvCacheAllocator
    ) -> None:
        self._empty_cache = partial(memory.new_cache, backend, job.prompt)
        self.cache = self._empty_cache()
        self._backend = backend
        self._sampling = sampling
        self._target_vocabulary = job.backend.info.vocab_size  # each may be padded differently
        self._position = 0  # of the confirmed tokens
        self._guesses: list[int] = []  # fed after those

    def start_over(self) -> None:
        self.cache.release()
        self.cache = self._empty_cache()
        self._position = 0
        self._guesses = []

    def missing_bytes(self, length: int) -> int:
        return self.cache.missing_bytes(self._position, length)

    def propose(self, tokens: Sequence[int], count: int) -> list[int]:
        info = self._backend.info
        self._confirm(tokens)
        new_tokens = tokens[self._position :]
        if len(tokens) + count > info.context_length or max(new_tokens) >= info.vocab_size:
            return []
        if len(new_tokens) > info.step_tokens:  # it catches up in steps, so that none is long
            span = Span(self.cache, self._position, new_tokens[: info.step_tokens])
            run_pass(self._backend, [span])
            self._position += info.step_tokens
            return []

        draft = [self._choose(self._position, new_tokens, [])]
        self._position = len(tokens)
        self.cache.release_outside_window(self._position - 1)
        while len(draft) < count and draft[-1] < self._target_vocabulary:
            self._guesses = list(draft)
            draft.append(self._choose(len(tokens) + len(draft) - 1, draft[-1:], draft))
        return [token for token in draft if token < self._target_vocabulary]

    def _confirm(self, tokens: Sequence[int]) -> None:
        """Keeps the guesses that were right. The last token is always fed, for its logits."""
        for guess in self._guesses:
            if self._position == len(tokens) or tokens[self._position] != guess:
                break
            self._position += 1
        self._guesses = []
        self._position = min(self._position, len(tokens) - 1)
        self.cache.release_outside_window(self._position)

    def _choose(self, position: int, tokens: Sequence[int], draft: Sequence[int]) -> int:
        # With the same draw, two models that nearly agree choose the same token.
        params = replace(self._sampling.next(draft), logprobs=None)
        # The last confirmed token may be fed again too, for its logits.
        span = Span(self.cache, position, tokens, [params], tentative=len(draft) + 1)
        ((sampled,),) = run_pass(self._backend, [span])
        return sampled.token
