"""Arguments that are named one by one in; a JSON object out, while they arrive."""

import json
from collections.abc import Sequence

from gateway.reply.formats import PYTHON_QUOTES, KeyValueFormat, label_parts, to_json
from gateway.reply.lark_rules import Rules, either
from gateway.reply.lark_strings import keys_terminal
from gateway.reply.lark_values import ValueRules
from gateway.reply.matching import checker
from gateway.reply.reader import Emit, Reader, Reading
from gateway.reply.schemas.branches import Text
from gateway.reply.schemas.shapes import Keys, Shape, ShapeBranch
from gateway.reply.value_parser import read_quoted_string, read_raw_string, read_value

_FIRST_CHARACTERS = {
    "null": "nN",
    "boolean": "tfTF",
    "number": "-0123456789",
    "array": "[",
    "object": "{",
}


class PairsParser:
    def __init__(self, reader: Reader, emit: Emit, pairs: KeyValueFormat, shape: Shape) -> None:
        self._reader = reader
        self._emit = emit
        self._pairs = pairs
        self._objects = shape.objects

    def read(self, ends: Sequence[str]) -> Reading[bool]:
        """The object is closed only if one of `ends` follows, so a call cut off is no JSON."""
        is_first = True
        while found := (yield from self._label()):
            key, label = found
            lead = "{" if is_first else ", "
            self._emit(f"{lead}{to_json(key)}: ")
            is_first = False
            if not (yield from self._value(key, label)):
                return False
            if self._pairs.between.strip():
                yield from self._reader.skip(f"{self._pairs.between} ")
        for end in ends:
            if (yield from self._reader.sees(end)):
                self._emit("{}" if is_first else "}")
                return True
        return False

    def _label(self) -> Reading[tuple[str, str] | None]:
        declared = {key for each in self._objects for key in each.members}
        keys: list[str | None] = [*sorted(declared, key=len, reverse=True)]
        if any(each.others for each in self._objects):
            keys.append(None)
        for key in keys:
            for label in (self._pairs.label, *self._pairs.typed_labels):
                words = yield from self._reader.read(label_parts(label, key))
                if words is not None:
                    return words[0] if key is None else key, label
        return None

    def _value(self, key: str, label: str) -> Reading[bool]:
        pairs = self._pairs
        shape = self._shape_of(key)
        if shape.strings and not pairs.quote and label == pairs.label:
            others = [] if pairs.typed_labels else shape.non_strings
            return (yield from self._bare_value(key, others))

        yield from self._reader.skip_space()
        holds_quotes = pairs.unescaped_quotes and Text() in shape.strings
        if holds_quotes and (yield from self._reader.peek()) in PYTHON_QUOTES:
            is_whole = yield from read_quoted_string(self._reader, self._emit, followers=",)")
        else:
            is_whole = yield from read_value(self._reader, self._emit, pairs.raw_quote)
        yield from self._reader.skip(pairs.after_value, key=key)
        return is_whole

    def _shape_of(self, key: str) -> Shape:
        """What the value may be, in any of the ways to fit the tool's schema."""
        shapes = []
        for each in self._objects:
            if key in each.members:
                shapes.append(each.members[key])
            elif key not in each.declared:
                shapes += [shape for keys, shape in each.others if _is_among(key, keys)]
        return Shape([branch for shape in shapes for branch in shape.branches])

    def _bare_value(self, key: str, others: Sequence[ShapeBranch]) -> Reading[bool]:
        """A string, unless it reads as a value that fits one of the other branches."""
        space, tag, rest = self._pairs.text_end()
        ends = [space + tag, tag]
        wrapper = self._pairs.wrapper
        if wrapper and (yield from self._reader.read([wrapper[0]])) is not None:
            ends += [wrapper[1] + end for end in ends]
            others = []
        first = yield from self._reader.peek()
        if any(first in _FIRST_CHARACTERS[branch.type] for branch in others):
            pieces: list[str] = []
            if not (yield from self._reader.until(ends, pieces.append)):
                return False
            text = "".join(pieces)
            value = _as_json(text)
            if value is None or not self._fits(text.strip(), others):
                value = to_json(text)
            self._emit(value)
        elif not (yield from read_raw_string(self._reader, self._emit, ends)):
            return False
        yield from self._reader.skip(rest, key=key)
        return True

    def _fits(self, text: str, options: Sequence[ShapeBranch]) -> bool:
        rules = Rules()
        values = ValueRules(rules, self._pairs)
        return checker(rules.lark(either(map(values.branch, options))))(text)


def _is_among(key: str, keys: Keys) -> bool:
    return keys == Keys() or checker(f"start: KEY\nKEY: {keys_terminal(keys, ())}")(key)


def _as_json(text: str) -> str | None:
    reader = Reader()
    reader.text = text
    reader.ended = True
    pieces: list[str] = []
    next(read_value(reader, pieces.append), None)
    translated = "".join(pieces)
    try:
        value = json.loads(translated)
        json.dumps(value, allow_nan=False)
    except (ValueError, RecursionError):
        return None
    return None if reader.text.strip() else translated
