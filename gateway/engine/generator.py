"""One choice of one request, and everything about it that changes.

A generator has tokens, a position and a cache. Each step feeds some of the tokens past the
position; when none is left, the model has chosen the next. Nothing here is shared, so there is
nothing to reset. The cache can be dropped at any time, since feeding again rebuilds it.
"""

from collections.abc import Sequence
from typing import Any

from backends.protocol import Choice, Opened, Pick, Span
from gateway.engine.job import Delta, Job
from gateway.engine.picks import foreseen_pick, next_pick
from gateway.engine.prefixes import PrefixCache, PrefixKey
from gateway.engine.transcript import Transcript

EXACT_CHUNK = 64


class Generator:
    def __init__(self, job: Job, prefixes: PrefixCache) -> None:
        self.job = job
        self.cancelled = False  # the one field that another thread sets
        self.suspect = False  # it was in a step that failed
        info = job.backend.info
        # Where rounding depends on the batch, only the same passes give the same bits.
        self.exact = not info.batch_invariant and (job.exact or not info.packs_spans)
        self.reply = Transcript(job)
        self._prefixes = prefixes
        self._opened: Opened[Any] | None = None
        self._cache: Any = None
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
        unopened = 1 + len(job.reply_start) if job.backend.info.encoder_decoder else len(job.prompt)
        return job.backend.cache_bytes(len(self._tokens) or unopened, len(job.prompt))

    def open(self) -> None:
        opened = self.job.backend.open(self.job.prompt, [*self.job.reply_start, *self.reply.ids])
        self._opened, self._cache, self._tokens = opened, opened.cache, list(opened.tokens)
        self._chunked = self._chunked or len(self._tokens)
        if opened.reuse_key is None or self.job.scores_prompt:
            return
        # One token at least is fed, since its logits give the next.
        usable = self._chunked if self.exact else len(self._tokens)
        hit = self._prefixes.fork(self._key(), self._tokens[: usable - 1], self._granule())
        if hit:
            self._cache, self._position = hit
        if not self.reply.ids:
            self._cached_tokens = self._position

    def close(self) -> None:
        self._opened, self._cache, self._position = None, None, 0

    def span(self, budget: int) -> Span[Any]:
        if self.exact:
            end = max(min(self._position + EXACT_CHUNK, self._chunked), self._position + 1)
        else:
            end = self._position + budget
        tokens = self._tokens[self._position : end]
        end = self._position + len(tokens)
        foreseen = foreseen_pick(self.job, self.reply.ids) if end == len(self._tokens) else None
        return Span(self._cache, self._position, tokens, self._picks(end), foreseen)

    def advance(self, span: Span[Any], choices: Sequence[Choice]) -> Delta | None:
        self._position += len(span.tokens)
        if self._position == self._snapshot_position():
            self.keep_prefix()
        if self._position < len(self._tokens):
            self._prompt_scores += choices
            return None

        self.suspect = False
        *scores, choice = choices
        is_first = not self.reply.ids
        if not self.reply.finish:
            self._append(choice)
        if is_first:
            return self.reply.take(self._cached_tokens, self._prompt_scores + scores)
        return self.reply.take()

    def keep_prefix(self) -> None:
        """Offers what has been fed to later requests."""
        shareable = not self.exact or self._position == self._snapshot_position()
        if self._opened and self._opened.reuse_key is not None and shareable:
            fed = self._tokens[: self._position]
            self._prefixes.store(self._key(), fed, self._cache)

    def _append(self, choice: Choice) -> None:
        self.reply.add(choice)
        self._tokens.append(choice.token)
        limit = self._opened and self._opened.limit
        if limit and len(self._tokens) > limit and not self.reply.finish:
            self.close()
            self._chunked = 0

    def _picks(self, end: int) -> list[Pick]:
        picks = []
        if self.job.scores_prompt and not self.reply.ids:
            unscored = self.job.prompt[len(self._prompt_scores) + 1 : end + 1]
            picks = [Pick(forced=token, logprobs=self.job.logprobs) for token in unscored]
        if end == len(self._tokens):
            picks.append(next_pick(self.job, self.reply.ids))
        return picks

    def _snapshot_position(self) -> int:
        """A cache that cannot rewind is useful only if it ends before the next turn differs."""
        if self.exact:
            return (len(self.job.prompt) - self.job.cue_length) // EXACT_CHUNK * EXACT_CHUNK
        return len(self.job.prompt)

    def _granule(self) -> int:
        return EXACT_CHUNK if self.exact else 1

    def _key(self) -> PrefixKey:
        assert self._opened
        return PrefixKey(self.job.backend, self.job.tenant, self.exact, self._opened.reuse_key)
