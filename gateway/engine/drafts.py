"""Guesses at a reply's next tokens, so that one pass over the weights can confirm several.

A guess counts only if it is the very token that the pick chooses, so drafts change the speed of
a reply and nothing else.
"""

import logging
from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile
from typing import Any

from backends.protocol import Backend, Span
from gateway.engine.job import Job
from gateway.engine.picks import next_pick

log = logging.getLogger(__name__)

LONGEST_DRAFT = 15
MATCHES = (8, 5, 3, 2)  # lengths of the ending to look for
MODEL_DRAFT, MODEL_CHUNK = 5, 256


class Drafts:
    """Drafts grow while they are right. After misses they shrink, and then pause."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._model = _DraftModel(job.draft_model, job) if job.draft_model else None
        self._text = ""  # the tokens as code points, so that str can do the searching
        self._length = 3
        self._misses = 0
        self._pause = 0

    def propose(self, tokens: Sequence[int], reply: Sequence[int], most: int) -> list[int]:
        self._pause = max(0, self._pause - 1)
        self._text += "".join(map(chr, tokens[len(self._text) :]))
        count = min(most, self._length)
        if count < 1:
            return []
        # A long match is worth trying even in a pause.
        if draft := self._from_text(MATCHES[:1] if self._pause else MATCHES, count):
            return draft
        if self._model and not self._pause:
            try:
                draft = self._model.propose(tokens, reply, min(count, MODEL_DRAFT))
                return list(
                    takewhile(lambda token: token < self._job.backend.info.vocabulary, draft)
                )
            except Exception:
                log.exception("The draft model failed; this request goes on without it")
                self._model = None
        return []

    def settle(self, proposed: int, accepted: int) -> None:
        self._misses = 0 if accepted else self._misses + 1
        self._pause = min(2**self._misses // 2, 32)
        grown = 2 * self._length + 1 if accepted == proposed else (self._length + accepted) // 2 + 1
        self._length = min(grown, LONGEST_DRAFT)

    def _from_text(self, lengths: Sequence[int], count: int) -> list[int]:
        """What followed the last time that the text ended as it does now."""
        text = self._text
        for length in lengths:
            found = text.rfind(text[-length:], 0, -1) if len(text) > length else -1
            if found >= 0:
                return list(map(ord, text[found + length : found + length + count]))
        return []


class _DraftModel:
    """A small model with the same vocabulary, and this request's own cache for it."""

    def __init__(self, backend: Backend[Any], job: Job) -> None:
        self._backend, self._job = backend, job
        self._cache = backend.open(job.prompt).cache
        self._fed: list[int] = []

    def propose(self, tokens: Sequence[int], reply: Sequence[int], count: int) -> list[int]:
        info = self._backend.info  # the models may pad their vocabularies to different sizes
        if len(tokens) + count > info.context or max(tokens) >= info.vocabulary:
            return []
        del self._fed[len(tokens) - 1 :]
        while self._fed != list(tokens[: len(self._fed)]):  # its last guesses were wrong
            self._fed.pop()
        unfed = tokens[len(self._fed) :]
        if len(unfed) > MODEL_CHUNK:  # it catches up over several steps, so that none is long
            self._feed(unfed[:MODEL_CHUNK])
            return []
        draft: list[int] = []
        for _ in range(count):
            # With the same draw, two models that nearly agree choose the same token.
            pick = replace(next_pick(self._job, [*reply, *draft]), logprobs=None)
            draft.append(self._feed(draft[-1:] or unfed, pick)[0].token)
        return draft

    def _feed(self, tokens: Sequence[int], *picks: Any) -> Any:
        (choices,) = self._backend.forward([Span(self._cache, len(self._fed), tokens, picks)])
        self._fed += tokens
        return choices
