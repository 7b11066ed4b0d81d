"""Which values of a locale file are messages, and what syntax they have.

A file seldom says which library reads it, so the placeholders of all are known in each.
"""

import re
from collections.abc import Sequence

from gateway.translation.documents.json_locale.icu import parsed
from gateway.translation.documents.json_locale.values import Value
from gateway.translation.documents.messages.accelerators import markers_in
from gateway.translation.documents.messages.message import Choice, Message
from gateway.translation.documents.messages.prose import is_prose
from gateway.translation.documents.messages.syntax import Syntax, combined, guessed

_I18NEXT = Syntax(r"\$t\((?:[^()]|\([^()]*+\))*+\)|__\w{1,80}?__")
_VUE = Syntax(
    r"\{\s*+'[^']{0,80}+'\s*+\}"
    r"|@(?:\.[a-z]++)?:(?:\([^()]*+\)|\{[^{}]*+\}|[\w-]++(?:\.[\w-]++)*+)",
    reserved="@|",
    separator=r"\|",
)
_CHROME = Syntax(r"\$[\w@]++\$|\$\d", {"$": "$$"})
# Laravel's :name and its range before a plural form, and Polymer's [[name]].
_LARAVEL = Syntax(r"""(?<![^\s(\["'>]):[A-Za-z_]\w*+(?!:)|\[[\d*]++, ?[\d*]++\]""")
_POLYMER = Syntax(r"\[\[ ?[\w.]++ ?\]\]")
# Whether the quotes in '{name}' are shown or make it text, it is right to keep them with it.
_ICU = Syntax(r"''\{[^{}']*+\}''|(?<!\w)'[{}][^']{0,80}+'", quotes_with_apostrophe=True)
_ICU_DOUBLING = Syntax(r"'[{}][^']{0,80}+'", {"'": "''"})
_ICU_PLURAL = Syntax(r"'#'|#", reserved="#")
_MAY_BE_ICU = re.compile(r"(?<![{%$])\{(?!\{)|<[A-Za-z]")  # FormatJS lets tags be quoted too

_MESSAGE_KEYS = ("message", "defaultMessage")
_DESCRIPTOR_KEYS = (*_MESSAGE_KEYS, "description", "id", "meaning", "context", "comment")
_LANGUAGE_KEY = re.compile(r"(?i)(?:locale|lang|language)(?:_?code)?")


class Dialect:
    def __init__(self, values: Sequence[Value]) -> None:
        self._has_descriptors = _has_descriptors(values)
        self._is_chrome = self._has_descriptors and any(each.key == "message" for each in values)
        self._markers = markers_in(value.text for value in values)
        self._top_keys = {value.top_key for value in values}

    def may_be_message(self, value: Value) -> bool:
        """Whether it was taken for metadata only by the file's shape, which any file may have."""
        if not self._is_metadata(value) or not is_prose(value.text):
            return False
        if value.top_key.startswith("@"):
            is_arb = value.top_key.startswith("@@") or value.top_key[1:] in self._top_keys
            return not is_arb and " " in value.text
        return self._is_chrome and value.depth == 2 and value.key != "id" and bool(value.text)

    def _is_metadata(self, value: Value) -> bool:
        if value.top_key.startswith("@"):  # as in ARB
            return True
        return self._has_descriptors and (value.depth != 2 or value.key not in _MESSAGE_KEYS)

    def is_message(self, value: Value) -> bool:
        if self._is_metadata(value):
            return False
        if _LANGUAGE_KEY.fullmatch(value.key) and re.fullmatch("[a-z]{2,3}", value.text):
            return False
        return is_prose(value.text)

    def message(self, text: str) -> Message:
        def make(pieces: list[str | Choice], has_choice: bool, in_plural: bool) -> Message:
            own_text = "".join(piece for piece in pieces if isinstance(piece, str))
            syntaxes = [_CHROME] if self._is_chrome and not _has_bare_dollar(own_text) else []
            if has_choice or _MAY_BE_ICU.search(own_text):
                syntaxes.append(_ICU_DOUBLING if doubles_apostrophes else _ICU)
            if in_plural:
                syntaxes.append(_ICU_PLURAL)
            syntax = combined(*syntaxes, _I18NEXT, _VUE, _LARAVEL, _POLYMER, guessed(own_text))
            return Message(pieces, syntax, "" if has_choice else self._markers)

        doubles_apostrophes = bool(re.search(r"\w''\w", text))
        return parsed(text, make)


def _has_bare_dollar(text: str) -> bool:
    """Chrome would want it doubled, so the file is not Chrome's."""
    return "$" in re.sub(rf"\$\$|{_CHROME.placeholder}", "", text)


def _has_descriptors(values: Sequence[Value]) -> bool:
    """Chrome and FormatJS give each message an object, with notes for translators beside it."""
    named = [value for value in values if value.top_key != "$schema"]
    described = {each.top_key for each in named if each.depth == 2 and each.key in _MESSAGE_KEYS}
    return bool(named) and all(
        value.top_key in described and _is_in_descriptor(value) for value in named
    )


def _is_in_descriptor(value: Value) -> bool:
    if value.depth == 2:
        return value.key in _DESCRIPTOR_KEYS
    return value.key in ("content", "example", "description")  # of a placeholder
