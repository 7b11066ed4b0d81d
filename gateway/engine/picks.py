"""The pick for a reply's next token: a pure function of the job and the reply so far."""

import hashlib
from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from backends.protocol import Pick
from gateway.engine.job import Job, Sampling


def next_pick(job: Job, reply: Sequence[int]) -> Pick:
    sampling = job.sampling
    return Pick(
        repeated=_repeated(job, reply),
        repetition_penalty=sampling.repetition_penalty,
        bias=_bias(sampling, reply),
        temperature=sampling.temperature,
        top_k=sampling.top_k,
        top_p=sampling.top_p,
        min_p=sampling.min_p,
        draw=draw(job.seed, job.choice, len(reply)),
        logprobs=job.logprobs,
    )


def foreseen_pick(job: Job, reply: Sequence[int]) -> Pick | None:
    """The pick after the next, if it does not depend on what the next one chooses."""
    sampling = job.sampling
    penalised = (
        sampling.repetition_penalty != 1 or sampling.frequency_penalty or sampling.presence_penalty
    )
    return None if penalised or len(reply) + 1 >= job.max_tokens else next_pick(job, [*reply, 0])


def draw(seed: int, choice: int, index: int) -> float:
    """A hash in place of a random generator, so there is no state to share or to rewind."""
    digest = hashlib.blake2b(f"{seed} {choice} {index}".encode(), digest_size=8).digest()
    return (int.from_bytes(digest) >> 11) / 2**53


def _repeated(job: Job, reply: Sequence[int]) -> Collection[int]:
    reach = job.sampling.repeat_last_n
    if job.sampling.repetition_penalty == 1 or reach == 0:
        return ()
    history = reply if job.backend.info.encoder_decoder else [*job.prompt, *reply]
    return set(history if reach < 0 else history[-reach:])


def _bias(sampling: Sampling, reply: Sequence[int]) -> Mapping[int, float]:
    if not (sampling.frequency_penalty or sampling.presence_penalty):
        return sampling.logit_bias
    bias = dict(sampling.logit_bias)
    for token, count in Counter(reply).items():
        penalty = sampling.presence_penalty + count * sampling.frequency_penalty
        bias[token] = bias.get(token, 0.0) - penalty
    return bias
