"""A model's own sampling defaults, from a GGUF file's metadata."""

import logging

import numpy as np

from backends.checkpoint.config import Config

log = logging.getLogger(__name__)

_PREFIX = "general.sampling."
_SUPPRESSED = "tokenizer.ggml.suppress_tokens"
_FLOATS = {
    "temp": "temperature",
    "top_p": "top_p",
    "min_p": "min_p",
    "penalty_repeat": "repetition_penalty",
}
_INTEGERS = {"top_k": "top_k", "penalty_last_n": "repeat_last_n"}
_UNSUPPORTED = ("mirostat", "xtc_probability")  # each is off at 0


def sampling_defaults(metadata: Config) -> Config:
    """Under the names that generation_config.json has."""
    defaults: dict[str, float | list[int]] = {}
    for key, name in _FLOATS.items():
        if _PREFIX + key in metadata:
            # The shortest decimal of the stored float32, which is what its author wrote.
            defaults[name] = float(str(np.float32(metadata[_PREFIX + key])))
    for key, name in _INTEGERS.items():
        if _PREFIX + key in metadata:
            defaults[name] = int(metadata[_PREFIX + key])
    if _SUPPRESSED in metadata:
        defaults["suppress_tokens"] = [int(token) for token in metadata[_SUPPRESSED]]
    for key in _UNSUPPORTED:
        if metadata.get(_PREFIX + key):
            log.warning("The GGUF file's default %s%s is not supported", _PREFIX, key)
    return defaults
