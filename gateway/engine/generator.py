"""One choice of one request, and everything about it that changes.

A generator has tokens, a position and a cache. Each step feeds some of the tokens past the
position; when none is left, the model has chosen the next. Nothing here is shared, so there is
nothing to reset. The cache can be closed at any time, since feeding again rebuilds it.
"""

from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import replace

from backends.cache.kv_cache import KvCache
from backends.protocol import Choice, Pick, Span
from gateway.engine.caches import Caches
from gateway.engine.constraint import Constraint
from gateway.engine.drafts import Drafter
from gateway.engine.job import EXACT_CHUNK, Delta, Job
from gateway.engine.lookahead import Lookahead
from gateway.engine.picks import Picks
from gateway.engine.prefix_reuse import PrefixReuse
from gateway.engine.scoring import PromptScores
from gateway.engine.transcript import Transcript


class Generator:
    def __init__(self, job: Job, request: object, mask_threads: Executor) -> None:
        info = job.backend.info
        self.job = job
        self.request = request  # the same object for all generators of one request
        self.tokens = info.input_tokens(job.prompt, job.reply_start)
        self.position = 0
        self.cache: KvCache | None = None
        self.reply = Transcript(job)
        # Since its last token: how many of its passes have failed, and what one may now hold.
        self.faults = 0
        self.max_chunk = info.step_tokens
        # Only these two are set by another thread.
        self.cancelled = False
        self.paused = False

        self.constraint: Constraint | None = None
        if job.grammar:
            self.constraint = Constraint(job.grammar, info.vocabulary, mask_threads)
        self.lookahead = Lookahead()
        self._picks = Picks(job)
        self._scores = PromptScores(job)
        self._drafter: Drafter | None = None
        self._prefix: PrefixReuse | None = None
        self._prefill_length = len(self.tokens)
        self._cached_tokens: int | None = None  # where its first pass began

    @property
    def unfed(self) -> int:
        return len(self.tokens) - self.position

    @property
    def encoder_tokens(self) -> int:
        """What its next pass must encode, beside the tokens that it feeds."""
        encodes = self.position == 0 and self.job.backend.info.encoder_decoder
        return len(self.job.prompt) if encodes else 0

    @property
    def draft_cache_bytes(self) -> int:
        return self._drafter.cache_bytes if self._drafter else 0

    def missing_bytes(self) -> int:
        """What its cache must still be given to feed all its tokens."""
        assert self.cache
        return self.cache.missing_bytes(self.position, len(self.tokens))

    def missing_bytes_to_speculate(self, extra_tokens: int) -> int:
        assert self.cache
        end = len(self.tokens) + extra_tokens
        for_drafts = self._drafter.missing_bytes(end) if self._drafter else 0
        return self.cache.missing_bytes(self.position, end) + for_drafts

    def release_draft_cache(self) -> None:
        if self._drafter:
            self._drafter.release_cache()

    def open(self, caches: Caches) -> None:
        job = self.job
        long_rope = self._needs_long_rope()
        self.cache = caches.empty(job.backend, job.prompt, long_rope=long_rope)
        can_undo_drafts = not (job.runs_in_fixed_passes or self.cache.has_state)
        if job.drafts and can_undo_drafts and not self.constraint:
            self._drafter = Drafter(job, self._picks, caches)
        # Every key of an encoder-decoder depends on the whole source, so it has no start to share.
        if caches.index is not None and not (self._prefix or job.backend.info.encoder_decoder):
            self._prefix = PrefixReuse(caches.index, job, self.tokens, long_rope=long_rope)
        if self._prefix and self._scores.complete:
            self.position = self._prefix.restore(self.cache)

    def close(self, *, spoilt: bool = False) -> None:
        if not self.cache:
            return
        if self._prefix and not spoilt:
            self._prefix.on_close(self.cache, self.position)
        self.release_draft_cache()
        self.cache.release(spoilt=spoilt)
        self.cache = None
        self.position = 0
        self.lookahead = Lookahead()
        self._drafter = None

    def chunk_size(self, most: int) -> int:
        """How many tokens its next pass feeds, if the step has room for `most`."""
        if self.job.runs_in_fixed_passes:
            return max(min(EXACT_CHUNK, self._prefill_length - self.position), 1)
        if self._prefix:
            most = min(most, self._prefix.next_stop(self.position) - self.position)
        return min(most, self.max_chunk, self.unfed)

    def draft(self, most: int) -> list[int]:
        if not (self._drafter and self.reply.ids):
            return []
        most = min(most, self.job.max_tokens - len(self.reply.ids) - 1)
        switch = self.job.backend.info.rope_switch
        if switch and not self._needs_long_rope():
            most = min(most, switch - len(self.tokens))
        return self._drafter.propose(self.tokens, most)

    def span(self, count: int, draft: Sequence[int] = ()) -> Span:
        assert self.cache
        end = self.position + count
        picks = self._scores.picks(end)
        if end == len(self.tokens):
            picks += [self._pick(draft[:length]) for length in range(len(draft) + 1)]
        return Span(self.cache, self.position, [*self.tokens[self.position : end], *draft], picks)

    def pick_after_next(self) -> Pick | None:
        """Known only if it cannot depend on the next token."""
        return None if self.constraint or self.faults else self._picks.after_next()

    def advance(self, count: int, draft: Sequence[int], choices: Sequence[Choice]) -> Delta | None:
        """Takes the answers to `span`, and returns what they add to the reply."""
        assert self.cache
        if self._cached_tokens is None:
            self._cached_tokens = self.position
        is_first = not self.reply.ids
        scored = len(self._scores.picks(self.position + count))
        self._scores.choices += choices[:scored]
        self.position += count
        chooses = self.unfed == 0
        if chooses:
            self._accept(choices[scored:], draft)

        if self._prefix:
            self._prefix.after_pass(self.cache, self.position)
        self.cache.release_passed(self.position)
        if self._needs_long_rope() != self.cache.long_rope and not self.reply.finish:
            self._start_again()
        if not chooses:
            return None
        if is_first:
            return self.reply.take(self._cached_tokens, self._scores.choices)
        return self.reply.take()

    def _pick(self, draft: Sequence[int]) -> Pick:
        pick = self._picks.next(draft)
        return replace(pick, allowed=self.constraint.mask.result()) if self.constraint else pick

    def _accept(self, choices: Sequence[Choice], draft: Sequence[int]) -> None:
        """A choice holds if all the guesses before it were right."""
        accepted = 0
        while not self.reply.finish:
            choice = choices[accepted]
            self.reply.add(choice)
            self._picks.add(choice.token)
            self.tokens.append(choice.token)
            if accepted == len(draft) or choice.token != draft[accepted]:
                break
            accepted += 1
        self.position += accepted
        self.faults = 0
        self.max_chunk = self.job.backend.info.step_tokens
        if self.constraint and not self.reply.finish:
            self.constraint.advance(self.tokens[-1])
        if draft and self._drafter:
            self._drafter.note_outcome(len(draft), accepted)

    def _needs_long_rope(self) -> bool:
        return self.job.backend.info.needs_long_rope(len(self.tokens))

    def _start_again(self) -> None:
        """Keys that one RoPE table has turned are of no use with the other."""
        self.close()
        self._prefix = None
        self._prefill_length = len(self.tokens)
