"""Compares renderings by whole tags and words, whatever the white space between them."""

import re

from gateway.reply.patterns import TAG

_UNIT = re.compile(rf"{TAG.pattern}|\$?\w+|\S")


def units(text: str) -> list[re.Match[str]]:
    return list(_UNIT.finditer(text))


def common_start(text: str, other: str) -> str:
    """The start of the text that the other has too. It ends in no white space."""
    end = 0
    for unit, others_unit in zip(units(text), units(other), strict=False):
        if unit[0] != others_unit[0]:
            break
        end = unit.end()
    return text[:end]


def after_common_start(text: str, other: str) -> str:
    return text.removeprefix(common_start(text, other))


def without_start(text: str, start: str) -> str:
    """The text itself, if it does not start so."""
    if after_common_start(start, text).strip():
        return text
    return after_common_start(text, start)


def without_end(text: str, end: str) -> str:
    """The text itself, if it does not end so."""
    wanted = [unit[0] for unit in units(end)]
    last = units(text)[-len(wanted) :]
    if not wanted or [unit[0] for unit in last] != wanted:
        return text
    return text[: last[0].start()]


def between(text: str, first: str, second: str) -> str | None:
    _, _, rest = text.partition(first)
    middle, found, _ = rest.partition(second)
    return middle if found else None
