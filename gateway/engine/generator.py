"""One choice of one request, and everything about it that changes.

A generator has tokens, a position and a cache. Each step feeds some of the tokens past the
position; when none is left, the model has chosen the next. Nothing here is shared, so there is
nothing to reset. The cache can be released at any time, since feeding again rebuilds it.
"""

from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import replace

from backends.cache.kv_cache import KvCache
from backends.protocol import SampledToken, SamplingParams, Span
from gateway.engine.constraint import Constraint
from gateway.engine.drafts.drafter import Drafter
from gateway.engine.drafts.model_drafter import ModelDrafter
from gateway.engine.job import EXACT_CHUNK, Delta, Job
from gateway.engine.kv_cache_allocator import KvCacheAllocator
from gateway.engine.overlap import OverlappedPass
from gateway.engine.picture_feed import PictureFeed
from gateway.engine.prefix_reuse import PrefixReuse
from gateway.engine.progress import PromptProgress
from gateway.engine.reply_builder import ReplyBuilder
from gateway.engine.sampling_state import SamplingState
from gateway.engine.scoring import PromptScores


class Generator:
    def __init__(
        self, job: Job, request: object, mask_threads: Executor, progress: PromptProgress | None
    ) -> None:
        info = job.backend.info
        self.job = job
        self.request = request  # the same object for all generators of one request
        self.tokens = info.input_tokens(job.prompt, job.reply_start)
        self.position = 0
        self.cache: KvCache | None = None
        self.reply = ReplyBuilder(job)
        self.progress = progress or PromptProgress(len(job.prompt))
        # Since its last token: how many of its passes have failed, and what one may now hold.
        self.faults = 0
        self.max_chunk = info.step_tokens
        # Only these two are set by another thread.
        self.cancelled = False
        self.paused = False

        self.constraint: Constraint | None = None
        if job.grammar:
            self.constraint = Constraint(job.grammar, info.vocab_size, mask_threads)
        self.overlapped = OverlappedPass()
        self.pictures = PictureFeed(job.pictures)
        self._sampling = SamplingState(job)
        self._scores = PromptScores(job)
        self._drafter: Drafter | None = None
        self._prefix: PrefixReuse | None = None
        self._prefill_length = len(self.tokens)

    @property
    def caches(self) -> list[KvCache]:
        """One for each span of its next pass. Only a beam search has several."""
        return [self.cache] if self.cache else []

    @property
    def uncomputed_tokens(self) -> int:
        return len(self.tokens) - self.position

    @property
    def encoder_tokens(self) -> int:
        """What its next pass must encode, beside the tokens that it feeds."""
        encodes = self.position == 0 and self.job.backend.info.encoder_decoder
        return len(self.job.prompt) if encodes else 0

    @property
    def needs_fixed_chunks(self) -> bool:
        """Whether its next pass must be the very one that it would run alone."""
        return self.job.needs_fixed_chunks and not self._is_invariant

    @property
    def can_split_chunk(self) -> bool:
        return not (self.needs_fixed_chunks or self.pictures.whole_run_at(self.position))

    @property
    def _is_invariant(self) -> bool:
        """Invariant spans are made for few rows, so a prompt is still read in fixed chunks."""
        return self.job.uses_invariant_spans and self.position >= self._prefill_length

    @property
    def draft_cache_bytes(self) -> int:
        return sum(page.nbytes for page in self._drafter.pages()) if self._drafter else 0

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

    def acquire_cache(self, memory: KvCacheAllocator) -> None:
        job = self.job
        long_rope = self._needs_long_rope()
        self.cache = memory.new_cache(
            job.backend, job.prompt, long_rope=long_rope, whole_run=self.pictures.longest_whole_run
        )
        has_only_fixed_passes = job.needs_fixed_chunks and not job.uses_invariant_spans
        can_undo_drafts = self.cache.max_tentative > 0 and not has_only_fixed_passes
        if job.drafts and can_undo_drafts:
            self._drafter = Drafter(job, self._sampling, memory)
        # Every key of an encoder-decoder depends on the whole source, so it has no start to share.
        if memory.index is not None and not (self._prefix or job.backend.info.encoder_decoder):
            self._prefix = PrefixReuse(
                memory.index, memory.disk, job, self.tokens, long_rope=long_rope
            )
        if self._prefix and self._scores.complete:
            self.position = self._prefix.restore(self.cache, self.pictures)

    @property
    def is_loading_prefix(self) -> bool:
        return bool(self._prefix and self._prefix.disk and self._prefix.disk.is_loading)

    @property
    def is_blocked(self) -> bool:
        return bool(self.paused or self.is_loading_prefix or self.pictures.missing(self.position))

    def load_prefix(self, memory: KvCacheAllocator) -> None:
        """Takes a step's share from the disk. After the last, it takes up any longer prefix."""
        assert self.cache
        assert self._prefix
        assert self._prefix.disk
        longest = self._prefix.longest_usable if self._scores.complete else 0
        self._prefix.disk.load_some(self.cache, memory.pool, range(self.position + 1, longest + 1))
        if not self.is_loading_prefix and self._prefix.known_length(longest) > self.position:
            self.release_cache()
            self.acquire_cache(memory)

    def release_cache(self, *, corrupted: bool = False) -> None:
        if not self.cache:
            return
        if self._prefix and not corrupted:
            self._prefix.on_release(self.cache, self.position)
        self.release_draft_cache()
        self.pictures.release()
        self.cache.release(corrupted=corrupted)
        self.cache = None
        self.position = 0
        self.overlapped = OverlappedPass()
        self._drafter = None

    def chunk_size(self, max_tokens: int) -> int:
        """How many tokens its next pass feeds, if the step has room for `max_tokens`."""
        if whole_run := self.pictures.whole_run_at(self.position):
            return len(whole_run)
        until_picture = self.pictures.chunk_end(self.position) - self.position
        if self.needs_fixed_chunks:
            until_edge = EXACT_CHUNK - self.position % EXACT_CHUNK
            return max(min(until_edge, until_picture, self._prefill_length - self.position), 1)
        if self._is_invariant:  # a reply that is fed again must not make one long step
            max_tokens = min(max_tokens, EXACT_CHUNK)
        if self._prefix:
            max_tokens = min(
                max_tokens, self._prefix.next_snapshot_position(self.position) - self.position
            )
        return min(max_tokens, until_picture, self.max_chunk, self.uncomputed_tokens)

    def begin_draft(self, max_tokens: int) -> ModelDrafter | None:
        """What it returns must have its passes before `draft` is called."""
        if not self._drafter:
            return None
        return self._drafter.begin(self.tokens, self._longest_draft(max_tokens))

    def draft(self) -> list[int]:
        if not self._drafter:
            return []
        if self.constraint:
            return self.constraint.draft(self._drafter.guess, self._drafter.max_tokens)
        return self._drafter.guess

    def expects_draft(self) -> bool:
        """Whether it has a use for the next step that beginning the pass early would rule out."""
        if not self._drafter:
            return False
        return self._drafter.uses_model or bool(self.overlapped.begun and self._drafter.has_match())

    def spans(self, count: int, draft: Sequence[int] = (), *, for_head: bool = False) -> list[Span]:
        """With `for_head`, they may ask for the hidden rows that an MTP head drafts from."""
        assert self.cache
        self.progress.has_begun = True
        end = self.position + count
        row_params = self._scores.row_params(end)
        if end == len(self.tokens):
            row_params += [self._params_after(draft[:length]) for length in range(len(draft) + 1)]
        tokens = [*self.tokens[self.position : end], *draft]
        hidden_out = None
        if self._drafter:
            allowed = for_head and not (self.faults or self.overlapped.begun)
            fed = range(self.position, end + len(draft))
            hidden_out = self._drafter.hidden_out(fed, len(self.tokens), allowed=allowed)
        span = Span(
            self.cache,
            self.position,
            tokens,
            row_params,
            invariant=self._is_invariant,
            tentative=len(draft),
            pictures=self.pictures.runs,
            hidden_out=hidden_out,
        )
        return [span]

    def params_after_pending_token(self) -> SamplingParams | None:
        """Known only if it cannot depend on the next token."""
        if self.constraint or self.faults or self.reply.may_force_within(2):
            return None
        return self._sampling.params_after_pending_token()

    def advance(
        self, count: int, draft: Sequence[int], sampled_tokens: Sequence[SampledToken]
    ) -> Delta | None:
        """Takes the answers to `spans`, and returns what they add to the reply."""
        assert self.cache
        self.progress.note_pass(self.position, self.position + count)
        is_first = not self.reply.ids
        scored = len(self._scores.row_params(self.position + count))
        self._scores.sampled_tokens += sampled_tokens[:scored]
        self.position += count
        chooses = self.uncomputed_tokens == 0
        if chooses:
            self._accept(sampled_tokens[scored:], draft)

        if self._prefix:
            self._prefix.after_pass(self.cache, self.position)
        self.cache.release_outside_window(self.position)
        self.pictures.release_passed(self.position)
        if self._needs_long_rope() != self.cache.long_rope and not self.reply.finish:
            self._start_again()
        if not chooses:
            return None
        if is_first:
            return self.reply.take(self.progress.cached_tokens, self._scores.sampled_tokens)
        return self.reply.take()

    def _longest_draft(self, max_tokens: int) -> int:
        assert self.cache
        if self.needs_fixed_chunks or not self.reply.ids:
            return 0
        if self.overlapped.begun:  # a draft would throw that pass away
            return 0
        if self.reply.may_force_within(max_tokens + 1):  # then a row depends on those before it
            return 0
        max_tokens = min(max_tokens, self.cache.max_tentative)
        max_tokens = min(max_tokens, self.job.max_tokens - len(self.reply.ids) - 1)
        threshold = self.job.backend.info.long_rope_threshold
        if threshold and not self._needs_long_rope():
            max_tokens = min(max_tokens, threshold - len(self.tokens))
        return max_tokens

    def _params_after(self, draft: Sequence[int]) -> SamplingParams:
        params = self._sampling.next(draft)
        if self.reply.forced_token is not None:
            return replace(params, forced=self.reply.forced_token)
        if self.constraint:
            return replace(params, token_bitmask=self.constraint.mask_after(len(draft)).bits)
        return params

    def _accept(self, sampled_tokens: Sequence[SampledToken], draft: Sequence[int]) -> None:
        """A sampled token holds if all the guesses before it were right."""
        accepted = 0
        while not self.reply.finish:
            sampled = sampled_tokens[accepted]
            self.reply.add(sampled)
            self._sampling.add(sampled.token)
            self.tokens.append(sampled.token)
            if accepted == len(draft) or sampled.token != draft[accepted]:
                break
            accepted += 1
        self.position += accepted
        self._forget_faults()
        chosen = self.tokens[-accepted - 1 :]
        if self.constraint and not self.reply.finish:
            self.constraint.advance(chosen)
        if self._drafter:
            self._drafter.note_outcome(chosen)

    def _forget_faults(self) -> None:
        self.faults = 0
        self.max_chunk = self.job.backend.info.step_tokens

    def _needs_long_rope(self) -> bool:
        return self.job.backend.info.needs_long_rope(len(self.tokens))

    def _start_again(self) -> None:
        """Keys that one RoPE table has turned are of no use with the other."""
        self.release_cache()
        self._prefix = None
        self._prefill_length = len(self.tokens)
