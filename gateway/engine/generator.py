"""One choice of one request, and everything about it that changes.

A generator has tokens, a position and a cache. Each step feeds some of the tokens past the
position; when none is left, the model has chosen the next. Nothing here is shared, so there is
nothing to reset. The cache can be dropped at any time, since feeding again rebuilds it.
"""

from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import replace
from typing import Any

from backends.protocol import Choice, Opened, Pick, Span
from gateway.engine.constraint import Constraint
from gateway.engine.drafts import Drafts
from gateway.engine.job import Delta, Job
from gateway.engine.picks import foreseen_pick, next_pick
from gateway.engine.prefixes import PrefixCache, PrefixKey
from gateway.engine.transcript import Transcript

EXACT_CHUNK = 64


class Generator:
    def __init__(self, job: Job, prefixes: PrefixCache, masking: Executor) -> None:
        self.job = job
        self.cancelled = self.paused = False  # the only fields that another thread sets
        self.suspect = False  # it was in a step that failed
        info = job.backend.info
        # Where rounding depends on the batch, only the same passes give the same bits.
        self.exact = job.replays and not info.batch_invariant
        self.reply = Transcript(job)
        self.constraint = job.grammar and Constraint(job.grammar, info.vocabulary, masking)
        self._prefixes = prefixes
        self._opened: Opened[Any] | None = None
        self._cache: Any = None
        self._drafts: Drafts | None = None
        self._tokens: list[int] = []
        self._position = 0
        self._chunked = 0  # how many tokens were known when the first of them was fed
        self._cached_tokens = 0
        self._prompt_scores: list[Choice] = []

    @property
    def is_open(self) -> bool:
        return self._opened is not None

    @property
    def unfed(self) -> int:
        """The tokens' worth of work before it can choose again."""
        return len(self._tokens) - self._position + self.extra_cost

    @property
    def extra_cost(self) -> int:
        return self._opened.cost if self._opened and self._position == 0 else 0

    @property
    def cache_bytes(self) -> int:
        """What its cache takes once all its tokens are fed."""
        job = self.job
        length = len(self._tokens) or (1 if job.backend.info.encoder_decoder else len(job.prompt))
        backends = filter(None, (job.backend, job.draft_model))
        return sum(backend.cache_bytes(length, len(job.prompt)) for backend in backends)

    def open(self) -> None:
        opened = self.job.backend.open(self.job.prompt, [*self.job.reply_start, *self.reply.ids])
        self._opened, self._cache, self._tokens = opened, opened.cache, list(opened.tokens)
        if self.job.drafts and not (self.exact or self.constraint):
            self._drafts = Drafts(self.job)
        self._chunked = self._chunked or len(self._tokens)
        if opened.reuse_key is None or self.job.scores_prompt:
            return
        # One token at least is fed, since its logits give the next.
        usable = self._chunked if self.exact else len(self._tokens)
        granule = EXACT_CHUNK if self.exact else 1
        if hit := self._prefixes.fork(self._key(), self._tokens[: usable - 1], granule):
            self._cache, self._position = hit
        if not self.reply.ids:
            self._cached_tokens = self._position

    def close(self) -> None:
        self._opened, self._cache, self._drafts, self._position = None, None, None, 0

    def span(self, budget: int) -> Span[Any]:
        """Up to `budget` unfed tokens, or the one unfed token and a draft to follow it."""
        start = self._position
        if self.exact:
            budget = max(min(EXACT_CHUNK, self._chunked - start), 1)
        tokens = self._tokens[start : start + budget]
        scoring = self._scoring_picks(len(tokens))
        if start + len(tokens) < len(self._tokens):
            return Span(self._cache, start, tokens, scoring)

        reply = self.reply.ids
        if self.constraint:
            pick = replace(next_pick(self.job, reply), allowed=self.constraint.mask.result())
            return Span(self._cache, start, tokens, [*scoring, pick])
        draft = self._draft(budget - 1) if len(tokens) == 1 else []
        picks = [next_pick(self.job, reply + draft[:count]) for count in range(len(draft) + 1)]
        foreseen = None if draft else foreseen_pick(self.job, reply)
        return Span(self._cache, start, tokens + draft, scoring + picks, foreseen)

    def advance(self, span: Span[Any], choices: Sequence[Choice]) -> Delta | None:
        draft = span.tokens[len(self._tokens) - self._position :]
        self._position += len(span.tokens) - len(draft)
        if self._position == self._snapshot_position():
            self.keep_prefix()
        if self._position < len(self._tokens):
            self._prompt_scores += choices
            return None

        self.suspect, is_first = False, not self.reply.ids
        scored = len(choices) - len(draft) - 1
        self._accept(choices[scored:], draft)
        if is_first:
            return self.reply.take(self._cached_tokens, [*self._prompt_scores, *choices[:scored]])
        return self.reply.take()

    def keep_prefix(self) -> None:
        """Offers what has been fed to later requests."""
        shareable = not self.exact or self._position == self._snapshot_position()
        if self._opened and self._opened.reuse_key is not None and shareable:
            fed = self._tokens[: self._position]
            self._prefixes.store(self._key(), fed, self._cache)

    def _draft(self, most: int) -> list[int]:
        if not (self._drafts and self._opened and self.reply.ids) or self.suspect:
            return []
        room = self.job.max_tokens - len(self.reply.ids) - 1
        if self._opened.limit:
            room = min(room, self._opened.limit - len(self._tokens))
        return self._drafts.propose(self._tokens, self.reply.ids, min(most, room))

    def _accept(self, choices: Sequence[Choice], draft: Sequence[int]) -> None:
        """A choice holds if all the guesses before it were right."""
        accepted = 0
        while not self.reply.finish:
            self.reply.add(choices[accepted])
            self._tokens.append(choices[accepted].token)
            if accepted == len(draft) or choices[accepted].token != draft[accepted]:
                break
            accepted += 1
        self._position += accepted
        if self.constraint and not self.reply.finish:
            self.constraint.advance(self._tokens[-1])
        if draft and self._drafts:
            self._drafts.settle(len(draft), accepted)
        limit = self._opened and self._opened.limit
        if limit and len(self._tokens) > limit and not self.reply.finish:
            self.close()
            self._chunked = 0

    def _scoring_picks(self, count: int) -> list[Pick]:
        if not self.job.scores_prompt or self.reply.ids:
            return []
        unscored = self.job.prompt[len(self._prompt_scores) + 1 : self._position + count + 1]
        return [Pick(forced=token, logprobs=self.job.logprobs) for token in unscored]

    def _snapshot_position(self) -> int:
        """A cache that cannot rewind is useful only if it ends before the next turn differs."""
        if self.exact:
            return (len(self.job.prompt) - self.job.cue_length) // EXACT_CHUNK * EXACT_CHUNK
        return len(self.job.prompt)

    def _key(self) -> PrefixKey:
        assert self._opened
        return PrefixKey(self.job.backend, self.job.tenant, self.exact, self._opened.reuse_key)
