"""Beam search, as plain arithmetic on logprobs. It knows nothing of caches or passes.

It is transformers' search with its defaults: a finished hypothesis scores its mean logprob
(`length_penalty=1`), and the search goes on while the best beam's mean so far is above that of the
worst hypothesis kept (`early_stopping=False`). Ties go to the better beam, then the lower id.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from operator import itemgetter

from backends.protocol import SampledToken, SamplingParams
from gateway.engine.job import Job


@dataclass(frozen=True)
class Hypothesis:
    reply: tuple[SampledToken, ...] = ()
    logprob: float = 0.0
    parent: int = 0  # the index of the beam that it extends

    def shared_length(self, other: "Hypothesis") -> int:
        """How many tokens it has in common with another beam of the same step."""
        length = len(self.reply)
        while length and self.reply[length - 1] is not other.reply[length - 1]:
            length -= 1
        return length


class BeamSearch:
    def __init__(self, job: Job) -> None:
        self.beams = [Hypothesis()]  # best first, like the finished ones; none once it is over
        self.finished: list[Hypothesis] = []
        # Planning lets through no bias but the model's own, against the tokens that it suppresses.
        self._banned = frozenset(job.sampling.logit_bias)
        # Even if all the beams go on from one, it must offer enough tokens that do not end it.
        offered = job.num_beams + len(job.end_ids | self._banned)
        self.params = SamplingParams(logprobs=max(offered, job.logprobs or 0), ranks_only=True)
        self._job = job
        # A language's tag counts towards the length, as transformers' forced first token does.
        self._forced_tokens = len(job.backend.info.input_tokens((), job.reply_start)) - 1

    def advance(self, rows: Sequence[SampledToken]) -> None:
        """Takes each beam's answer to `params`."""
        job = self._job
        is_last_step = len(self.beams[0].reply) + 1 == job.max_tokens
        beams: list[Hypothesis] = []
        for rank, (total, parent, token, logprob) in enumerate(self._candidates(rows)):
            ends = is_last_step or token in job.end_ids
            if ends and rank >= job.num_beams:
                continue
            reply = (*self.beams[parent].reply, self._reported(token, logprob, rows[parent]))
            (self.finished if ends else beams).append(Hypothesis(reply, total, parent))
            if len(beams) == job.num_beams:
                break
        self.finished.sort(key=self._score, reverse=True)
        del self.finished[job.num_beams :]
        self.beams = beams if beams and self._may_improve(beams[0]) else []

    def _candidates(self, rows: Sequence[SampledToken]) -> list[tuple[float, int, int, float]]:
        """Best first: the logprob of the whole, the beam, the token, and the token's logprob."""
        banned = self._banned
        if len(self.beams[0].reply) < self._job.min_tokens:
            banned |= self._job.end_ids
        candidates = [
            (beam.logprob + logprob, parent, token, logprob)
            for parent, (beam, row) in enumerate(zip(self.beams, rows, strict=True))
            for token, logprob in row.alternatives
            if token not in banned
        ]
        return sorted(candidates, key=itemgetter(0), reverse=True)

    def _reported(self, token: int, logprob: float, row: SampledToken) -> SampledToken:
        if self._job.logprobs is None:
            return SampledToken(token)
        return SampledToken(token, logprob, row.alternatives[: self._job.logprobs])

    def _may_improve(self, best: Hypothesis) -> bool:
        if len(self.finished) < self._job.num_beams:
            return True
        return self._score(best) > self._score(self.finished[-1])

    def _score(self, hypothesis: Hypothesis) -> float:
        return hypothesis.logprob / (self._forced_tokens + len(hypothesis.reply))
