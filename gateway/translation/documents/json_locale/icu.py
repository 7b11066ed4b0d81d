"""ICU MessageFormat's plurals and selects, whose branches are messages of their own."""

import re
from collections.abc import Callable

from gateway.translation.documents.messages.message import Choice, Message

DEEPEST = 10

_CHOICE = (
    r"\{\s*+[\w.]++\s*+,\s*+(?P<kind>plural|selectordinal|select)\s*+,(?:\s*+offset:\s*+\d++)?"
)
_START = re.compile(_CHOICE)
_TOKEN = re.compile(rf"''|'[{{}}][^']*+'|(?P<choice>{_CHOICE})|[{{}}]")
_TOKEN_WITHOUT_QUOTING = re.compile(rf"(?P<choice>{_CHOICE})|[{{}}]")
_SELECTOR = re.compile(r"\s*+[^\s{}]++\s*+\{")
_END = re.compile(r"\s*+\}")

# Its arguments are a message's pieces, and whether it is in a choice and in a plural.
MessageMaker = Callable[[list[str | Choice], bool, bool], Message]


class IcuError(Exception):
    """A plural or a select cannot be read."""


def has_plural(text: str) -> bool:
    return any(choice["kind"] != "select" for choice in _START.finditer(text))


def parsed(text: str, make: MessageMaker) -> Message:
    if not _START.search(text):
        return make([text], False, False)
    try:
        return _Parser(text, make, _TOKEN).message(0, in_plural=False)
    except IcuError:
        # Flutter reads no quoting unless it is asked to.
        return _Parser(text, make, _TOKEN_WITHOUT_QUOTING).message(0, in_plural=False)


class _Parser:
    def __init__(self, text: str, make: MessageMaker, tokens: re.Pattern[str]) -> None:
        self._text = text
        self._make = make
        self._tokens = tokens
        self._position = 0

    def message(self, depth: int, *, in_plural: bool) -> Message:
        """Reads to the end of the text, or of the branch."""
        if depth > DEEPEST:
            raise IcuError(f"its plurals and selects are nested over {DEEPEST} deep")
        pieces: list[str | Choice] = []
        start = self._position
        braces = 0
        while token := self._tokens.search(self._text, self._position):
            self._position = token.end()
            if token["choice"]:
                pieces.append(self._text[start : token.start()])
                pieces.append(self._choice(token, depth, in_plural=in_plural))
                start = self._position
            elif token[0] == "}" and depth and not braces:
                self._position = token.start()
                return self._make([*pieces, self._text[start : token.start()]], True, in_plural)
            else:
                braces += (token[0] == "{") - (token[0] == "}")
        if depth:
            raise IcuError("a branch of its plural or select is not closed")
        return self._make([*pieces, self._text[start:]], bool(pieces), False)

    def _choice(self, head: re.Match[str], depth: int, *, in_plural: bool) -> Choice:
        in_plural = in_plural or head["kind"] != "select"
        parts: list[str | Message] = [head[0]]
        while selector := _SELECTOR.match(self._text, self._position):
            self._position = selector.end()
            parts += [selector[0], self.message(depth + 1, in_plural=in_plural), "}"]
            self._position += 1
        end = _END.match(self._text, self._position)
        if not end:
            raise IcuError("its plural or select is malformed")
        self._position = end.end()
        return Choice(self._text[head.start() : end.end()], [*parts, end[0]])
