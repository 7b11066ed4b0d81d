"""The string values of a JSON text with their places in it, and its way of escaping them."""

import json
import re
from dataclasses import dataclass

from gateway.translation.documents.messages.document import line_and_column
from gateway.translation.documents.segments import DocumentError

DEEPEST = 200  # the json module recurses, and no locale file comes near

_STRING = r'"(?:[^"\\]++|\\.)*+"'
_TOKEN = re.compile(rf'(?P<string>{_STRING})(?P<colon>\s*+:)?|"(?s:.*)|[\[\]{{}}]|NaN|Infinity')
_ESCAPE = re.compile(r"\\(?:u[0-9A-Fa-f]{4}|.)")


@dataclass(frozen=True, slots=True)
class Value:
    start: int
    end: int
    text: str
    key: str  # in an array, the array's
    top_key: str
    depth: int


def values_of(source: str) -> list[Value]:
    """The json module gives no positions, so it only judges whether the text is valid."""
    _check(source)
    values = []
    keys = [""]
    for token in _TOKEN.finditer(source):
        if token["colon"]:
            keys[-1] = json.loads(token["string"])
        elif token["string"]:
            top_key = keys[1] if len(keys) > 1 else ""
            text = json.loads(token["string"])
            values.append(Value(token.start(), token.end(), text, keys[-1], top_key, len(keys) - 1))
        elif token[0] in "[{":
            keys.append(keys[-1])
        else:
            keys.pop()
    return values


class Escaping:
    """A character is escaped if the file escapes it, and nowhere has it bare in a string."""

    def __init__(self, source: str) -> None:
        strings = "".join(string[1:-1] for string in re.findall(_STRING, source))
        bare = set(_ESCAPE.sub("", strings))
        escapes = {json.loads(f'"{each}"'): each for each in _ESCAPE.findall(strings)}
        self._escapes: dict[str, str] = {
            each: escapes[each] for each in escapes if each not in bare
        }
        escapes_letters = any(each.isalpha() or "\u2010" <= each <= "\u2027" for each in escapes)
        has_surrogates = any("\ud800" <= each <= "\udfff" for each in escapes)
        self._is_ascii = (escapes_letters or has_surrogates) and all(map(str.isascii, bare))
        self._is_upper_case = any(re.search("[A-F]", each) for each in escapes.values())

    def literal(self, text: str) -> str:
        return f'"{"".join(map(self._escaped, text))}"'

    def _escaped(self, character: str) -> str:
        if character in self._escapes:
            return self._escapes[character]
        if character.isascii() and character.isalnum():
            return character
        is_surrogate = "\ud800" <= character <= "\udfff"
        escape = json.dumps(character, ensure_ascii=self._is_ascii or is_surrogate)[1:-1]
        if self._is_upper_case and escape.startswith("\\u"):
            return escape.upper().replace("\\U", "\\u")
        return escape


def _check(source: str) -> None:
    depth = 0
    for token in _TOKEN.finditer(source):
        depth += (token[0] in "[{") - (token[0] in "]}")
        if depth > DEEPEST:
            where = line_and_column(source, token.start())
            raise DocumentError(f"This JSON is nested over {DEEPEST} deep, at {where}.")
    start = int(source.startswith("\ufeff"))
    try:
        json.loads(source[start:], parse_int=str)
    except json.JSONDecodeError as error:
        raise _invalid(source, start + error.pos, error.msg.removesuffix(" at")) from None
    for token in _TOKEN.finditer(source):
        if token[0] in ("NaN", "Infinity"):
            raise _invalid(source, token.start(), f"{token[0]} is no JSON value")


def _invalid(source: str, position: int, problem: str) -> DocumentError:
    return DocumentError(
        f"This is not valid JSON: {problem} at {line_and_column(source, position)}."
    )
