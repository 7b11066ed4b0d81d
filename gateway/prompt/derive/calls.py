"""The form in which a template renders calls: what stands between the words of a sample."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from gateway.prompt.derive.compare import (
    between,
    common_start,
    without_end,
    without_start,
)
from gateway.prompt.derive.samples import ANSWER, KEYS, NAMES, NUMBER_KEY, Samples, calling
from gateway.prompt.turns import CallStyle, short_id
from gateway.reply.formats import PYTHON_QUOTES, CallFormat, KeyValueFormat, ReasoningFormat

_VALUES = ("samplevaluea", "samplevalueb")
_NUMBER = 73915
_MARKUP = "sample<\n&markup"
_ONE = {KEYS[0]: _VALUES[0]}
_JSON_OBJECT = re.compile(rf'\{{\s*"{KEYS[0]}"\s*:\s*"{_VALUES[0]}"\s*\}}')
_ID = re.compile("|".join(short_id(name) for name in NAMES))
_INDEX = re.compile(r"(?<![\w.])[012](?![\w.])")


@dataclass(frozen=True)
class CallSamples:
    samples: Samples
    reasoning: ReasoningFormat
    style: CallStyle

    def written(self, *arguments: Mapping[str, Any], content: str = "") -> str:
        reply = calling(*arguments, content=content)
        return self.samples.written([reply], self.reasoning, self.style)

    def pattern(self, *arguments: Mapping[str, Any], content: str = "") -> str:
        """With slots for what differs from one call to the next, but for the name."""
        text = self.written(*arguments, content=content)
        return _INDEX.sub("$index", _ID.sub("$id", text))


def derive_calls(calls: CallSamples) -> CallFormat | None:
    """Its `close` still runs on to the end of the turn."""
    text = calls.pattern(_ONE)
    opening, name, rest = text.partition(NAMES[0])
    prints_python_dict = f"{{'{KEYS[0]}'" in rest
    if not name or _VALUES[0] not in rest or prints_python_dict:
        return None

    pairs = None
    if arguments := _JSON_OBJECT.search(rest):
        after_name = rest[: arguments.start()]
        close = rest[arguments.end() :]
    else:
        after_name = common_start(rest, calls.pattern({}).partition(NAMES[0])[2])
        pairs = _pairs(calls, after_name)
        if pairs is None:
            return None
        close = _after_value(rest.partition(_VALUES[0])[2], pairs)

    separator, last_close = _separator_and_close(calls, pairs)
    after_text = between(calls.pattern(_ONE, content=ANSWER), ANSWER, NAMES[0])
    # Inkling's template writes an empty text before the calls, unless the content is null.
    without_text, found, _ = replace(calls, style="null content").pattern(_ONE).partition(name)
    if found and after_text and opening.endswith(without_text):
        opening = without_text
    return CallFormat(
        open=[opening.lstrip("\n")],
        head=[(name + after_name).replace(name, "$name")],
        close=[close] if separator is None else [last_close, close],
        separator=separator,
        after_text=[after_text.lstrip("\n")] if after_text else [],
        pairs=pairs,
    )


def _separator_and_close(
    calls: CallSamples, pairs: KeyValueFormat | None
) -> tuple[str | None, str]:
    text = calls.pattern(_ONE, _ONE)
    if pairs:
        pieces = [_after_value(piece, pairs) for piece in text.split(_VALUES[0])]
    else:
        pieces = _JSON_OBJECT.split(text)
    if len(pieces) != 3 or NAMES[1] not in pieces[1]:
        return None, ""
    return pieces[1].partition(NAMES[1])[0], pieces[2]


def _after_value(text: str, pairs: KeyValueFormat) -> str:
    return without_start(text, pairs.quote + pairs.after_value.replace("$key", KEYS[0]))


def _pairs(calls: CallSamples, after_name: str) -> KeyValueFormat | None:
    def around(key: str, value: object) -> tuple[str, str]:
        """From the head to the value of a lone argument, and from the value on."""
        text = calls.pattern({key: value}).partition(NAMES[0])[2]
        before, _, after = without_start(text, after_name).partition(str(value))
        return before.replace(key, "$key"), after.replace(key, "$key")

    before_text, after_text = around(KEYS[0], _VALUES[0])
    typed_label, after_number = around(NUMBER_KEY, _NUMBER)
    two = calls.pattern(dict(zip(KEYS, _VALUES, strict=True)))
    to_next_value = between(two, *_VALUES)
    if to_next_value is None or "$key" not in before_text or not after_text.endswith(after_number):
        return None

    quote = after_text.removesuffix(after_number)
    label = before_text.removesuffix(quote)
    to_next_value = re.sub("|".join(KEYS), "$key", to_next_value.removeprefix(quote))
    after_value = common_start(to_next_value, after_number)
    separator = without_end(to_next_value.removeprefix(after_value), before_text)
    if not quote and not after_value:  # nothing would end a string
        return None
    inner_quote = f"{_VALUES[0]}{quote}{_VALUES[1]}"
    keeps_inner_quote = f"{quote}{inner_quote}{quote}" in calls.pattern({KEYS[0]: inner_quote})
    return KeyValueFormat(
        label=label,
        after_value=after_value,
        between=separator if separator.strip() else "",
        quote=quote,
        unescaped_quotes=quote in PYTHON_QUOTES and keeps_inner_quote and separator.strip() == ",",
        typed_labels=_typed_labels(label, typed_label),
        wrapper=None if quote else _wrapper(around(KEYS[0], _MARKUP), before_text, after_text),
    )


def _wrapper(around_markup: tuple[str, str], before: str, after: str) -> tuple[str, str] | None:
    """What the template adds around a string that holds markup."""
    opening = around_markup[0].removeprefix(before)
    closing = around_markup[1].removesuffix(after)
    return (opening, closing) if opening.strip() and closing.strip() else None


def _typed_labels(text_label: str, number_label: str) -> list[str]:
    """A number's label, and the same with any word for its type."""
    text_words = re.split(r"(\w+)", text_label.strip())
    number_words = re.split(r"(\w+)", number_label.strip())
    if text_words == number_words:
        return []
    if len(text_words) != len(number_words):
        return [number_label]
    words = [a if a == b else "$type" for a, b in zip(text_words, number_words, strict=True)]
    return [number_label, number_label.replace(number_label.strip(), "".join(words))]
