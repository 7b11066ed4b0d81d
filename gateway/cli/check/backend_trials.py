"""Trials that feed a backend directly, for what cannot be seen or arranged over HTTP."""

from collections.abc import Sequence
from statistics import mean

from backends.checkpoint.checkpoint import Checkpoint
from backends.protocol import Backend, SamplingParams, Span
from backends.system.resources import available_memory
from gateway.catalog.model import Model
from gateway.cli.check.http_trials import NOTES, QUESTIONS, Finding, within_rounding
from gateway.engine.kv_cache_allocator import KvCacheAllocator, run_pass
from gateway.engine.limits import EngineLimits

PROMPT_TOKENS = 4
SCORED_TOKENS = 16
SINGLE_STEPS = 8


def rows_of_a_batch(model: Model, limits: EngineLimits) -> Finding:
    """Different texts in the same passes, against each in passes of its own."""
    texts = [_text(model, question) for question in QUESTIONS[:3]]
    together = _scores(model.backend, texts, limits)
    alone = [_scores(model.backend, [text], limits)[0] for text in texts]
    error = max(map(_mean_error, together, alone))
    return within_rounding("rows of a batch", error, model.info.dtype)


def against_transformers(model: Model, checkpoint: Checkpoint, limits: EngineLimits) -> Finding:
    trial = "against transformers"
    if checkpoint.tensors.quantised or not checkpoint.has_standard_weights:
        return Finding(trial, "skip", "it needs unquantised safetensors")
    needed = 4 * checkpoint.tensors.parameter_count()
    if 1.5 * needed > available_memory():
        return Finding(trial, "skip", f"a float32 copy of {needed / 1e9:.1f} GB does not fit")
    from backends.fallback.reference import reference_logprobs

    text = _text(model, NOTES)
    prompt = text[:PROMPT_TOKENS]
    reply = text[PROMPT_TOKENS:]
    _, ours = _scores(model.backend, [_text(model, QUESTIONS[0]), text], limits)
    fed = model.info.input_tokens(prompt, reply[:-1])
    theirs = reference_logprobs(checkpoint, prompt, fed, reply)
    # An 8-bit cache keeps about as many significant bits as bfloat16 does.
    dtype = "bfloat16" if model.info.quantised_cache else model.info.dtype
    return within_rounding(trial, _mean_error(ours, theirs), dtype)


def _text(model: Model, start: str) -> list[int]:
    ids = model.vocabulary.encode(f"{start} {NOTES}", add_special_tokens=True)
    return ids[: PROMPT_TOKENS + SCORED_TOKENS]


def _scores(
    backend: Backend, texts: Sequence[list[int]], limits: EngineLimits
) -> list[list[float]]:
    """The logprobs of the texts' ends, from a chunk and then single tokens, as in serving."""
    memory = KvCacheAllocator(EngineLimits(limits.memory * len(texts)))
    fed = [backend.info.input_tokens(t[:PROMPT_TOKENS], t[PROMPT_TOKENS:-1]) for t in texts]
    opened = [memory.new_cache(backend, text[:PROMPT_TOKENS]) for text in texts]
    scores: list[list[float]] = [[] for _ in texts]
    length = len(fed[0])
    start = 0
    for end in range(length - SINGLE_STEPS, length + 1):
        spans = []
        for index, text in enumerate(texts):
            targets = text[PROMPT_TOKENS + len(scores[index]) : len(text) - length + end]
            row_params = [SamplingParams(forced=token, logprobs=0) for token in targets]
            spans.append(Span(opened[index], start, fed[index][start:end], row_params))
        for own, sampled_tokens in zip(scores, run_pass(backend, spans), strict=True):
            own.extend(sampled.logprob or 0.0 for sampled in sampled_tokens)
        start = end
    return scores


def _mean_error(ours: Sequence[float], theirs: Sequence[float]) -> float:
    return mean(abs(a - b) for a, b in zip(ours, theirs, strict=True))
