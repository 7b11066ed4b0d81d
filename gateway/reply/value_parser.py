"""One value in, as JSON, as Python or with Gemma's marks; JSON out, while it arrives.

The grammar has made the value valid, so this only translates it and finds its end.
"""

import re
import sys

from gateway.reply.formats import PYTHON_QUOTES, to_json
from gateway.reply.patterns import Word
from gateway.reply.reader import Emit, Reader, Reading

PYTHON_CONSTANTS = {"True": "true", "False": "false", "None": "null"}

_SCALAR = Word(r"[\w.+-]", sys.maxsize)
_HEX_DIGITS_OF_ESCAPE = {"x": 2, "u": 4, "U": 8}
_JSON_ESCAPES = '"\\/bfnrt'


def read_value(reader: Reader, emit: Emit, raw_quote: str = "") -> Reading[bool]:
    """Returns whether the value's end came."""
    brackets: list[str] = []  # a loop and a stack, since a model can nest deeper than Python
    expects_key = False
    while True:
        yield from reader.skip_space()
        mark = yield from reader.peek()
        if not mark:
            return False
        if mark in "{[]},:":
            yield from reader.take()
            if mark in "{[":
                brackets.append(mark)
            elif not brackets:
                return False
            elif mark in "]}":
                brackets.pop()
            emit(f"{mark} " if mark in ",:" else mark)
            expects_key = mark in "{," and brackets[-1] == "{"
        elif not (yield from _scalar(reader, emit, raw_quote, is_key=expects_key)):
            return False
        if not brackets:
            return True


def read_raw_string(reader: Reader, emit: Emit, ends: list[str]) -> Reading[bool]:
    """A string with no escapes, up to one of its ends. Returns whether that came."""
    emit('"')
    if not (yield from reader.until(ends, lambda text: emit(_escaped(text)))):
        return False
    emit('"')
    return True


def read_quoted_string(reader: Reader, emit: Emit, followers: str = "") -> Reading[bool]:
    """A string of JSON or Python. With `followers`, a quote ends it only before one of them."""
    quote = yield from reader.take()
    emit('"')
    while mark := (yield from reader.until([quote, "\\"], lambda text: emit(_escaped(text)))):
        if mark == "\\":
            emit((yield from _escape(reader)))
        elif followers and (yield from reader.peek()) not in followers:
            emit(_escaped(quote))
        else:
            emit('"')
            return True
    return False


def _scalar(reader: Reader, emit: Emit, raw_quote: str, *, is_key: bool) -> Reading[bool]:
    if raw_quote and (yield from reader.read([raw_quote])) is not None:
        return (yield from read_raw_string(reader, emit, [raw_quote]))
    if (yield from reader.peek()) in PYTHON_QUOTES:
        return (yield from read_quoted_string(reader, emit))
    words = yield from reader.read([Word("[^:]", sys.maxsize) if is_key else _SCALAR])
    if words is None:
        return False
    emit(to_json(words[0].rstrip()) if is_key else PYTHON_CONSTANTS.get(words[0], words[0]))
    return True


def _escape(reader: Reader) -> Reading[str]:
    """What follows a backslash, as JSON. Like Python, it keeps one that escapes nothing."""
    letter = yield from reader.take()
    if not letter:
        return ""
    if letter in _JSON_ESCAPES:
        return f"\\{letter}"
    if letter == "'":
        return letter
    if count := _HEX_DIGITS_OF_ESCAPE.get(letter):
        digits = yield from reader.peek(count)
        if re.fullmatch(f"[0-9a-fA-F]{{{count}}}", digits) and int(digits, 16) <= sys.maxunicode:
            yield from reader.take(count)
            code = int(digits, 16)
            return f"\\u{code:04x}" if code <= 0xFFFF else chr(code)
    return _escaped(f"\\{letter}")


def _escaped(text: str) -> str:
    return to_json(text)[1:-1]
