"""The prompt that asks a code model for the text between a prefix and a suffix."""

import tomllib
from importlib.resources import files

from gateway.errors import RequestError
from gateway.prompt.prompt import Prompt
from gateway.vocabulary import Vocabulary


def fill_in_prompt(vocabulary: Vocabulary, prefix: str, suffix: str) -> Prompt:
    formats = tomllib.loads((files("templates") / "fill_in.toml").read_text(encoding="utf-8"))
    for markers in formats.values():
        ids = [token for marker in markers if (token := vocabulary.find(marker)) is not None]
        if len(ids) == len(markers):
            start = vocabulary.encode("", framed=True)
            before, after = vocabulary.encode(prefix), vocabulary.encode(suffix)
            return Prompt([*start, ids[0], *before, ids[1], *after, ids[2]])
    raise RequestError("This model has no fill-in tokens, so it cannot use a suffix.", "suffix")
