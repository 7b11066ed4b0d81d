"""How to sample a reply's next token. That depends on nothing but the job and the reply so far."""

import hashlib
from array import array
from collections import Counter
from collections.abc import Sequence

from backends.protocol import SamplingParams
from backends.token_bias import TokenBias
from gateway.engine.job import Job

# No logit outweighs it. It is finite, so a grammar that allows nothing but an end still gets one.
NOT_YET = -1e9


class SamplingState:
    """The penalties are kept up to date token by token, so they cost little at any length."""

    def __init__(self, job: Job) -> None:
        sampling = job.sampling
        self._job = job
        self._reply_length = 0
        self._penalises_repeats = sampling.repetition_penalty != 1 and sampling.repeat_last_n != 0
        self._penalises_counts = bool(sampling.frequency_penalty or sampling.presence_penalty)
        self._history = array("i")
        if self._penalises_repeats and not job.backend.info.encoder_decoder:
            self._history.extend(job.prompt)
        self._given_bias = TokenBias.of(sampling.logit_bias)
        self._counts: Counter[int] = Counter()
        self._count_bias: dict[int, float] = {}

    @property
    def is_penalised(self) -> bool:
        return self._penalises_repeats or self._penalises_counts

    def add(self, token: int) -> None:
        self._reply_length += 1
        if self._penalises_repeats:
            self._history.append(token)
        if self._penalises_counts:
            self._counts[token] += 1
            self._count_bias[token] = self._bias_after(token, self._counts[token])

    def next(self, draft: Sequence[int] = ()) -> SamplingParams:
        """For the token after the reply and these further tokens."""
        return self._params(self._reply_length + len(draft), draft)

    def params_after_pending_token(self) -> SamplingParams | None:
        """None if it depends on the next token, or if the reply ends before it."""
        if self.is_penalised or self._reply_length + 1 >= self._job.max_tokens:
            return None
        return self._params(self._reply_length + 1, draft=())

    def _params(self, index: int, draft: Sequence[int]) -> SamplingParams:
        job = self._job
        sampling = job.sampling
        bias = self._bias(draft)
        if index < job.min_tokens:
            bias = bias.updated(dict.fromkeys(job.end_ids, NOT_YET))
        return SamplingParams(
            penalised_tokens=self._penalised_tokens(draft),
            repetition_penalty=sampling.repetition_penalty,
            bias=bias,
            temperature=sampling.temperature,
            top_k=sampling.top_k,
            top_p=sampling.top_p,
            min_p=sampling.min_p,
            draw=draw(job.seed, job.choice_index, index),
            logprobs=job.logprobs,
        )

    def _penalised_tokens(self, draft: Sequence[int]) -> Sequence[int]:
        if not self._penalises_repeats:
            return ()
        history = self._history + array("i", draft)
        reach = self._job.sampling.repeat_last_n
        return history if reach < 0 else history[-reach:]

    def _bias(self, draft: Sequence[int]) -> TokenBias:
        if not self._penalises_counts:
            return self._given_bias
        bias = dict(self._count_bias)
        for token, count in Counter(draft).items():
            bias[token] = self._bias_after(token, self._counts[token] + count)
        return self._given_bias.updated(bias)

    def _bias_after(self, token: int, count: int) -> float:
        sampling = self._job.sampling
        penalty = sampling.presence_penalty + count * sampling.frequency_penalty
        return self._given_bias.get(token, 0.0) - penalty


def draw(seed: int, choice_index: int, index: int) -> float:
    """A hash in place of a random generator, so there is no state to share or to rewind."""
    digest = hashlib.blake2b(f"{seed} {choice_index} {index}".encode(), digest_size=8).digest()
    return (int.from_bytes(digest) >> 11) / 2**53
