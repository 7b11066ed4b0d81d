"""One generator's drafts: whether a step's guess comes from earlier text, or from a model."""

from collections.abc import Sequence

from backends.cache.pool import Page
from backends.protocol import Floats, MtpHead
from gateway.engine.drafts.feed import Feed, TokenFeed
from gateway.engine.drafts.model_drafter import ModelDrafter
from gateway.engine.drafts.mtp_feed import MtpFeed
from gateway.engine.drafts.ngrams import ALL_MATCHES, LONG_MATCHES, NgramDrafter
from gateway.engine.job import Job
from gateway.engine.kv_cache_allocator import KvCacheAllocator
from gateway.engine.sampling_state import SamplingState


class Drafter:
    def __init__(self, job: Job, sampling: SamplingState, memory: KvCacheAllocator) -> None:
        self._model: ModelDrafter | None = None
        if feed := _feed_for(job, memory):
            self._model = ModelDrafter(feed, sampling, job.backend.info.vocab_size)
        self._ngrams = NgramDrafter()
        # A step with a draft cannot begin the next pass early, for any of its streams.
        overlaps = job.backend.info.supports_overlap and not (sampling.is_penalised or job.grammar)
        self._matches = LONG_MATCHES if overlaps else ALL_MATCHES
        self._ngram_guess: list[int] = []
        self.max_tokens = 0  # of this step's draft

    def pages(self) -> list[Page]:
        return self._model.feed.pages() if self._model else []

    @property
    def guess(self) -> list[int]:
        return self._ngram_guess or (self._model.guess if self._model else [])

    @property
    def uses_model(self) -> bool:
        return bool(self._model and not (self._model.has_failed or self._model.is_paused))

    def missing_bytes(self, length: int) -> int:
        return self._model.feed.missing_bytes(length) if self._model else 0

    def begin(self, tokens: Sequence[int], max_tokens: int) -> ModelDrafter | None:
        """Returns its model's drafter, whose passes the guess must wait for."""
        self.max_tokens = max_tokens
        self._ngrams.begin_step(tokens)
        # A model is right more often than a short match.
        matches = LONG_MATCHES if self.uses_model else self._matches
        self._ngram_guess = self._ngrams.guess(matches, max_tokens)
        if self._model and self._model.has_failed:
            self._model = None
        if self._model:
            self._model.begin_step(tokens, 0 if self._ngram_guess else max_tokens)
        return self._model

    def has_match(self) -> bool:
        """For the tokens that `begin` saw last."""
        return bool(self._ngrams.guess(self._matches, 1))

    def hidden_out(self, fed: range, length: int, *, allowed: bool) -> Floats | None:
        """As `MtpFeed.hidden_out`. It must be asked before each of the generator's spans."""
        if not (self._model and isinstance(self._model.feed, MtpFeed)):
            return None
        if allowed and not self._model.has_failed:
            return self._model.feed.hidden_out(fed, length)
        self._model.feed.start_over()
        return None

    def note_outcome(self, chosen: Sequence[int]) -> None:
        """Takes the tokens of a step. A grammar may have cut the guess short, or added to it."""
        if self._model:
            self._model.note_outcome(chosen)
        hits = [guess == token for guess, token in zip(self._ngram_guess, chosen, strict=False)]
        self._ngram_guess = []
        if hits:
            self._ngrams.note_outcome([*hits, False].index(False), missed=not all(hits))

    def release_cache(self) -> None:
        if self._model:
            self._model.feed.start_over()


def _feed_for(job: Job, memory: KvCacheAllocator) -> Feed | None:
    if isinstance(job.draft_model, MtpHead):
        return MtpFeed(job.draft_model, job, memory)
    return TokenFeed(job.draft_model, job.prompt, memory) if job.draft_model else None
