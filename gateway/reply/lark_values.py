"""The grammar of a value that has a shape. llguidance's own JSON gets only strings and numbers.

Within a call, keys come in any order and spacing is free. Where arguments are named one by one,
models also write values as Python does, or with Gemma's marks. A formatted reply is plain JSON.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from gateway.reply.formats import KeyValueFormat, to_json
from gateway.reply.lark_json import number_grammar, string_grammar
from gateway.reply.lark_lists import Items, in_any_order, in_order, repetition
from gateway.reply.lark_rules import ANY, GAP, NOTHING, Rules, either, exact, regex
from gateway.reply.lark_strings import can_be_raw, keys_terminal, string_terminal, string_up_to
from gateway.reply.schemas.branches import Constants, Number, Text
from gateway.reply.schemas.shapes import ArrayShape, Keys, ObjectShape, Shape, ShapeBranch

_JSON_KEY = r'"([^"\\\x00-\x1f]|\\["\\nrtbf])*"'
_PYTHON_KEY = r"'[^'\\\x00-\x1f]*'"
_PYTHON_STRING = r"'([^'\\]|\\(?s:.))*'"
_BARE_KEY = r"""[^\s:,{}\[\]"'<\x1c-\x1f]([^:\n]{0,98}[^:\s\x1c-\x1f])?"""


class ValueRules:
    def __init__(self, rules: Rules, pairs: KeyValueFormat | None) -> None:
        self._rules = rules
        self._is_strict_json = pairs is None
        self._raw_quote = pairs.raw_quote if pairs else ""
        self._names: dict[ArrayShape | ObjectShape, str] = {}
        self._undefined: list[ArrayShape | ObjectShape] = []

    def value(self, shape: Shape) -> str:
        return self._rules.rule(either(map(self.branch, shape.branches)))

    def branch(self, branch: ShapeBranch) -> str:
        match branch:
            case Text() | Constants(type="string"):
                return self._string(branch)
            case Constants():
                return self._rules.terminal(either(map(exact, self.spellings(branch))))
            case Number():
                return self._rules.rule(str(number_grammar(branch)))
        return self._container(branch)

    def spellings(self, constants: Constants) -> list[str]:
        """Of numbers, booleans or null."""
        spellings = []
        for value in constants.values:
            if isinstance(value, float) and value.is_integer():
                spellings.append(str(int(value)))
            spellings.append(to_json(value))
            if not self._is_strict_json:
                spellings.append(repr(value))
        return spellings

    def _container(self, branch: ArrayShape | ObjectShape) -> str:
        """The outermost call defines them all in a loop, since they nest deeper than Python can."""
        if branch in self._names:
            return self._names[branch]
        self._names[branch] = self._rules.reserve()
        self._undefined.append(branch)
        if len(self._undefined) == 1:
            for each in self._undefined:
                body = self._array(each) if isinstance(each, ArrayShape) else self._object(each)
                self._rules.define(self._names[each], body)
            self._undefined.clear()
        return self._names[branch]

    def _string(self, text: Text | Constants) -> str:
        options = [self._json_string(text)]
        if self._raw_quote and can_be_raw(text, self._raw_quote):
            options.append(raw_string(self._rules, text, self._raw_quote))
        elif not self._raw_quote and not self._is_strict_json:
            options.append(self._python_string(text))
        return either(options)

    def _json_string(self, text: Text | Constants) -> str:
        if isinstance(text, Constants):
            return self._rules.terminal(either(exact(to_json(value)) for value in text.values))
        return self._json_text(text)

    def _json_text(self, text: Text) -> str:
        return self._rules.rule(string_grammar(text, any_escape=True))

    def _python_string(self, text: Text | Constants) -> str:
        demands = string_terminal(text)
        if demands == ANY:
            return self._rules.terminal(regex(_PYTHON_STRING))
        # Escapes would hide the text from the demands. A string that needs any is written as JSON.
        unescaped = regex(r"[^'\\]*")
        return self._rules.terminal(f'"\'" ({demands} & {unescaped}) "\'"')

    def _mark(self, punctuation: str) -> str:
        return self._rules.pattern(punctuation)

    def _item(self, value: str) -> str:
        return self._rules.rule(f"{GAP} {value}")

    def _member(self, key: str, shape: Shape) -> str:
        label = self._rules.terminal(f'{GAP} {key} {GAP} ":"')
        return self._rules.rule(f"{label} {GAP} {self.value(shape)}")

    def _members(self, items: Items) -> str:
        return in_any_order(self._rules, items, self._mark(","))

    def _array(self, array: ArrayShape) -> str:
        comma = self._mark(",")
        if array.is_unique and array.rest:
            once = [(self._item(self.branch(each)), False) for each in _single_values(array.rest)]
            items = in_any_order(self._rules, Items(once, [], array.least, array.most), comma)
        else:
            items = self._items(array, comma)
        return f'"[" {items} {self._mark("]")}'

    def _items(self, array: ArrayShape, comma: str) -> str:
        """From the last to the first, since each optional item holds those that follow it."""
        rules = self._rules
        tail = ""
        if array.rest:
            skipped = len(array.prefix)
            counts = Items([], [], max(array.least - skipped, 1), array.most - skipped)
            tail = repetition(rules, self._item(self.value(array.rest)), comma, counts)
        prefix = [self._item(self.value(shape)) for shape in array.prefix]
        for index in reversed(range(len(prefix))):
            if tail and index + 1 >= array.least:
                tail = f"{prefix[index]} {rules.rule(f'{comma} {tail}')}?"
            else:
                tail = f" {comma} ".join(filter(None, [prefix[index], tail]))
        if not tail:
            return NOTHING
        return tail if array.least else f"{rules.rule(tail)}?"

    def _object(self, shape: ObjectShape) -> str:
        declared = sorted(shape.declared)
        items = members(
            shape,
            lambda key, value: self._member(self._keys([key]), value),
            lambda keys, value: self._member(self._undeclared_key(keys, declared), value),
        )
        return f'"{{" {self._members(items)} {self._mark("}")}'

    def _keys(self, keys: Sequence[str]) -> str:
        spellings = [to_json(key) for key in keys]
        if self._raw_quote:
            spellings += [key for key in keys if re.fullmatch(_BARE_KEY, key)]
        elif not self._is_strict_json:
            spellings += [repr(key) for key in keys]
        return either(map(exact, spellings))

    def _undeclared_key(self, keys: Keys, declared: Sequence[str]) -> str:
        if keys != Keys():
            text = keys_terminal(keys, declared)
            notations = [f'"\\"" {text} "\\""']
            if self._raw_quote:
                notations.append(f"({text} & {regex(_BARE_KEY)})")
            elif not self._is_strict_json:
                notations.append(f'"\'" {text} "\'"')
            return either(notations)

        notations = [_JSON_KEY]
        if self._raw_quote:
            notations.append(_BARE_KEY)
        elif not self._is_strict_json:
            notations.append(_PYTHON_KEY)
        any_key = either(map(regex, notations))
        return f"({any_key} & ~{self._keys(declared)})" if declared else any_key


class FixedJsonRules(ValueRules):
    """Keys come in the schema's order. With one way to space them, a model cannot get lost."""

    def __init__(self, rules: Rules) -> None:
        super().__init__(rules, None)

    def _json_text(self, text: Text) -> str:
        return self._rules.rule(string_grammar(text))

    def _mark(self, punctuation: str) -> str:
        return exact(", " if punctuation == "," else punctuation)

    def _item(self, value: str) -> str:
        return value

    def _member(self, key: str, shape: Shape) -> str:
        return self._rules.rule(f'{self._rules.terminal(key)} ": " {self.value(shape)}')

    def _members(self, items: Items) -> str:
        return in_order(self._rules, items, self._mark(","))


def members(
    shape: ObjectShape, declared: Callable[[str, Shape], str], other: Callable[[Keys, Shape], str]
) -> Items:
    """Given how to write the rule of a declared key, and of a kind of undeclared ones."""
    once = [(declared(key, value), key in shape.required) for key, value in shape.members.items()]
    return Items(once, [other(*each) for each in shape.others], shape.least, shape.most)


def raw_string(rules: Rules, text: Text | Constants, quote: str) -> str:
    return f"{exact(quote)} {string_up_to(rules, [text], quote)}"


def _single_values(shape: Shape) -> Iterator[Constants]:
    for branch in shape.branches:
        if isinstance(branch, Constants):
            yield from (replace(branch, values=(value,)) for value in branch.values)
