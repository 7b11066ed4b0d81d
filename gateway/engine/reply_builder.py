"""A reply as it grows: its tokens, its text, and the reason why it ended."""

from collections.abc import Sequence

from backends.protocol import SampledToken
from gateway.engine.detokenizer import Detokenizer
from gateway.engine.job import Delta, Finish, Job, Token
from gateway.engine.stops import StopMatcher


class ReplyBuilder:
    def __init__(self, job: Job) -> None:
        self.ids: list[int] = []
        self.finish: Finish | None = None if job.max_tokens else "length"
        self._job = job
        self._detokenizer = Detokenizer(job.vocabulary, strip_leading_space=job.strip_leading_space)
        self._stops = StopMatcher(job.stops)
        self._new_text = ""
        self._new_tokens: list[Token] = []

    def add(self, sampled: SampledToken) -> None:
        ends_reply = sampled.token in self._job.end_ids
        self.ids.append(sampled.token)
        self._new_tokens.append(Token(sampled, self._detokenizer.length, ends_reply))
        special = self._job.vocabulary.is_special(sampled.token)
        hidden = special and sampled.token not in self._job.visible_special_ids
        if not (ends_reply or hidden):
            self._new_text += self._stops.add(self._detokenizer.add(sampled.token))

        full = len(self.ids) == self._job.max_tokens
        if ends_reply or full:
            self._new_text += self._stops.add(self._detokenizer.flush()) + self._stops.flush()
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
        return Delta(text, tokens, self.finish, self._stops.found, cached_tokens, prompt_scores)
