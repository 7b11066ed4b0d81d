"""The fixed text of a reply's format, with slots. The grammar and the parser read it alike.

`$name` and `$key` stand for a tool's name and an argument's. `$id`, `$index` and `$type` are
words that the model chooses, and that we drop. White space is optional, and may also come between
two tags and around JSON's punctuation.
"""

import re
from dataclasses import dataclass

TAG = re.compile(r"<[^<>\n]{1,60}>|\[/?[A-Z][A-Z_ ]*\]")

_SLOT = re.compile(r"\$(name|key|id|index|type)")
_SPACE_OR_JOINT = re.compile(
    r"""\s+
    | (?<=[{\[,:]) (?=["{])
    | (?<=["}\]]) (?=[:,}\]])
    | (?<=[>}\]]) (?=[<\[{])""",
    re.VERBOSE,
)


@dataclass(frozen=True)
class Gap:
    """Optional white space."""


@dataclass(frozen=True)
class Word:
    characters: str  # a class that both Python's and Rust's regular expressions read
    longest: int


Part = str | Gap | Word

UNDECLARED_KEY = Word(r"""[^\s<>"'=:,/(){}\[\]]""", 100)
_WORDS = {
    "key": UNDECLARED_KEY,
    "id": Word("[A-Za-z0-9_-]", 40),
    "index": Word("[0-9]", 4),
    "type": Word("[a-z]", 10),
}


def parts(pattern: str, **values: str) -> list[Part]:
    """`values` fill slots exactly. White space may lead, unless a slot does."""
    first, *others = _SLOT.split(pattern)
    found: list[Part] = _literal_parts(f" {first}") if first else []
    for slot, literal in zip(others[::2], others[1::2], strict=True):
        found.append(values[slot] if slot in values else _WORDS[slot])
        found += _literal_parts(literal)
    return found


def filled(pattern: str, **values: str) -> str:
    return _SLOT.sub(lambda slot: values[slot[1]], pattern)


def split_at_trigger(pattern: str) -> tuple[str, str]:
    """The exact text by which the pattern is found within free text, and the rest of it."""
    pattern = pattern.lstrip()
    literal = _SLOT.split(pattern)[0]
    tag = TAG.search(literal)
    trigger = literal[: tag.end()] if tag else literal.rstrip()
    return trigger, pattern.removeprefix(trigger)


def _literal_parts(text: str) -> list[Part]:
    found: list[Part] = []
    for index, word in enumerate(_SPACE_OR_JOINT.split(text)):
        if index:
            found.append(Gap())
        if word:
            found.append(word)
    return found
