"""The prompt that asks a code model for the text between a prefix and a suffix."""

import tomllib
from importlib.resources import files

from gateway.errors import RequestError
from gateway.prompt.prompt import Prompt
from gateway.vocabulary import Vocabulary


def fill_in_tokens(vocabulary: Vocabulary) -> list[int] | None:
    """Those that mark the prefix, the suffix and the middle, if the model has them."""
    formats = tomllib.loads((files("templates") / "fill_in.toml").read_text(encoding="utf-8"))
    for markers in formats.values():
        ids = [token for marker in markers if (token := vocabulary.find(marker)) is not None]
        if len(ids) == len(markers):
            return ids
    return None


def fill_in_prompt(vocabulary: Vocabulary, prefix: str, suffix: str) -> Prompt:
    tokens = fill_in_tokens(vocabulary)
    if tokens is None:
        raise RequestError("This model has no fill-in tokens, so it cannot use a suffix.", "suffix")
    prefix_token, suffix_token, middle_token = tokens
    start = vocabulary.encode("", add_special_tokens=True)
    before = [prefix_token, *vocabulary.encode(prefix)]
    after = [suffix_token, *vocabulary.encode(suffix)]
    return Prompt([*start, *before, *after, middle_token])
