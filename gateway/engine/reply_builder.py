"""A reply as it grows: its tokens, its text, and the reason why it ended."""

from collections.abc import Sequence

from backends.protocol import SampledToken
from gateway.engine.detokenizer import Detokenizer
from gateway.engine.job import Delta, Finish, Job, Token
from gateway.engine.reasoning_closer import ReasoningCloser
from gateway.engine.stops import StopMatcher


class ReplyBuilder:
    def __init__(self, job: Job) -> None:
        self.ids: list[int] = []
        self.finish: Finish | None = None if job.max_tokens else "length"
        self._job = job
        self._detokenizer = Detokenizer(job.vocabulary, strip_leading_space=job.strip_leading_space)
        self._stops = StopMatcher(job.stops)
        self._stop_token_text: str | None = None
        self._closer: ReasoningCloser | None = None
        if job.reasoning_budget:
            self._closer = ReasoningCloser(job.reasoning_budget, has_grammar=bool(job.grammar))
        self._new_text = ""
        self._new_tokens: list[Token] = []

    @property
    def forced_token(self) -> int | None:
        """The next token, if the model has no say in it."""
        return self._closer.forced_token if self._closer else None

    def may_force_within(self, count: int) -> bool:
        return bool(self._closer and self._closer.may_force_within(count))

    def add(self, sampled: SampledToken) -> None:
        job = self._job
        ends_reply = sampled.token in job.end_ids
        self.ids.append(sampled.token)
        self._new_tokens.append(Token(sampled, self._detokenizer.length, ends_reply))
        special = job.vocabulary.is_special(sampled.token)
        hidden = special and sampled.token not in job.visible_special_ids
        text = "" if ends_reply or hidden else self._detokenizer.add(sampled.token)
        self._add_text(text)
        if self._closer:
            self._closer.add(text, mid_character=self._detokenizer.is_mid_character)
        if ends_reply and sampled.token not in job.vocabulary.end_ids:
            # The model had not finished, so this is told as a stop string is.
            self._stop_token_text = job.vocabulary.piece(sampled.token).decode(errors="replace")

        full = len(self.ids) == job.max_tokens
        if ends_reply or full:
            self._add_text(self._detokenizer.flush())
            self._new_text += self._stops.flush()
        if ends_reply or self._stops.found is not None:
            self.finish = "stop"
        elif full:
            self.finish = "length"

    def take(self, cached_tokens: int = 0, prompt_scores: Sequence[SampledToken] = ()) -> Delta:
        """All that was added since the last call."""
        text = self._new_text
        tokens = self._new_tokens
        self._new_text = ""
        self._new_tokens = []
        stop = self._stops.found or self._stop_token_text
        return Delta(text, tokens, self.finish, stop, cached_tokens, prompt_scores)

    def _add_text(self, text: str) -> None:
        self._new_text += self._stops.add(text, may_stop=len(self.ids) > self._job.min_tokens)
