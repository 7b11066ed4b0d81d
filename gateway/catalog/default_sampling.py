"""How a model samples where a request does not say: by the flags, and else by its own files."""

import logging

from backends.checkpoint.checkpoint import Checkpoint
from backends.checkpoint.config import Config
from gateway.catalog.model import overridden
from gateway.engine.job import Sampling
from gateway.settings import ModelEntry

log = logging.getLogger(__name__)

CONFIGURED = ("temperature", "top_p", "top_k", "min_p", "repetition_penalty", "repeat_last_n")
BANNED = -100.0  # the API's lowest logit_bias
# Settings of generation_config.json that we lack, with the value at which each does nothing.
UNSUPPORTED = {
    "num_beams": 1,
    "no_repeat_ngram_size": 0,
    "typical_p": 1,
    "epsilon_cutoff": 0,
    "eta_cutoff": 0,
    "begin_suppress_tokens": [],
    "sequence_bias": [],
}


def default_sampling(
    checkpoint: Checkpoint, settings: ModelEntry, encoder_decoder: bool, vocab_size: int
) -> Sampling:
    generation_config = checkpoint.generation_config
    if encoder_decoder:  # translations are greedy by default
        generation_config = {"do_sample": False, **generation_config}
    configured = {key: generation_config.get(key) for key in CONFIGURED}
    if generation_config.get("do_sample") is False:
        configured["temperature"] = 0.0
    configured |= checkpoint.modelfile.sampling
    banned = [token for token in _banned_tokens(generation_config) if 0 <= token < vocab_size]
    configured["logit_bias"] = dict.fromkeys(banned, BANNED)
    if unsupported := _unsupported(generation_config):
        log.warning("%s runs without its default %s", checkpoint.name, " and ".join(unsupported))

    flags = settings.model_dump(include={"temperature", "top_p", "repeat_last_n"})
    flags["repetition_penalty"] = settings.repeat_penalty
    return overridden(overridden(Sampling(), configured), flags)


def as_options(sampling: Sampling) -> dict[str, object]:
    """Under the names that Ollama's options have."""
    return {
        "temperature": sampling.temperature,
        "top_p": sampling.top_p,
        "top_k": sampling.top_k,
        "min_p": sampling.min_p,
        "repeat_penalty": sampling.repetition_penalty,
        "repeat_last_n": sampling.repeat_last_n,
    }


def _banned_tokens(generation_config: Config) -> list[int]:
    words = generation_config.get("bad_words_ids") or []
    suppressed = generation_config.get("suppress_tokens") or []
    return [*suppressed, *(word[0] for word in words if len(word) == 1)]


def _unsupported(generation_config: Config) -> list[str]:
    keys = [
        key for key, off in UNSUPPORTED.items() if generation_config.get(key) not in (None, off)
    ]
    if any(len(word) > 1 for word in generation_config.get("bad_words_ids") or []):
        keys.append("bad_words_ids of several tokens")
    return keys
