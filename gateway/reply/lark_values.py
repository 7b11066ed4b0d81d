"""The grammar of a value within a call, whose objects may have their keys in any order.

llguidance's JSON has one order and one notation, so it gets only the leaves, and whatever a
schema asks beyond plain objects and arrays. Where arguments are named one by one, models also
write values as Python does, or with Gemma's marks.
"""

import json
import re
from collections.abc import Sequence
from typing import Any

from gateway.reply.formats import KeyValueFormat, to_json
from gateway.reply.lark_json import json_grammar_of_part
from gateway.reply.lark_rules import ANY, GAP, Rules, either, exact, regex
from gateway.reply.lark_strings import string_terminal, string_up_to
from gateway.reply.schemas import Branch, Members, Schema, branches, keywords, members

_PLAIN_ARRAY_KEYWORDS = {"type", "items", "minItems", "maxItems"}
_JSON_KEY = r'"([^"\\\x00-\x1f]|\\["\\nrt])*"'
_PYTHON_KEY = r"'[^'\\\x00-\x1f]*'"
_PYTHON_STRING = r"'([^'\\]|\\(?s:.))*'"
_BARE_KEY = r"""[^\s:,{}\[\]"'<][^:\n]{0,99}"""


class ValueRules:
    def __init__(self, rules: Rules, pairs: KeyValueFormat | None, root: Schema) -> None:
        self._rules = rules
        self._root = root
        self._is_strict_json = pairs is None
        self._raw_quote = pairs.raw_quote if pairs else ""
        self._names: dict[str, str] = {}

    def value(self, schema: Any) -> str:
        text = json.dumps(schema)
        if text in self._names:
            return self._names[text]
        if '"$ref"' not in text and keywords(schema):
            self._names[text] = self._rules.rule(self._any_branch(schema))
            return self._names[text]
        # A reference may lead back here, and so do the items of a value that may be anything.
        name = self._names[text] = self._rules.reserve()
        self._rules.define(name, self._any_branch(schema))
        return name

    def branches(self, schema: Any) -> list[Branch]:
        return branches(schema, self._root) or [Branch(None, schema)]

    def branch(self, branch: Branch) -> str:
        schema = branch.schema
        if branch.type in ("boolean", "null"):
            return either(map(exact, self.spellings(branch)))
        if branch.type == "string":
            return self._string(schema)
        if branch.type == "object" and (declared := members(schema)):
            return self._object(declared)
        if branch.type == "array" and _is_plain_array(schema):
            return self._array(schema)
        return self._json(schema)

    def spellings(self, branch: Branch) -> list[str]:
        """Of a boolean or of null."""
        every_value = [True, False] if branch.type == "boolean" else [None]
        values = branch.schema.get("enum", every_value)
        spellings = [to_json(value) for value in values]
        if not self._is_strict_json:
            spellings += [repr(value) for value in values]
        return spellings

    def raw_string(self, schema: Schema, quote: str) -> str:
        return f"{exact(quote)} {string_up_to(self._rules, [schema], quote)}"

    def _any_branch(self, schema: Any) -> str:
        return either(map(self.branch, self.branches(schema)))

    def _json(self, schema: Any) -> str:
        return self._rules.rule(json_grammar_of_part(schema, self._root))

    def _string(self, schema: Schema) -> str:
        as_json = self._json(schema)
        if self._is_strict_json:
            return as_json
        if self._raw_quote:
            return either([self.raw_string(schema, self._raw_quote), as_json])
        return either([as_json, self._python_string(schema)])

    def _python_string(self, schema: Schema) -> str:
        demands = string_terminal(schema)
        if demands == ANY:
            return self._rules.terminal(regex(_PYTHON_STRING))
        # Escapes would hide the text from the demands. A string that needs any is written as JSON.
        unescaped = regex(r"[^'\\]*")
        return self._rules.terminal(f'"\'" ({demands} & {unescaped}) "\'"')

    def _array(self, schema: Schema) -> str:
        rules = self._rules
        least = schema.get("minItems", 0)
        most = schema.get("maxItems")
        items = ""
        if most != 0:
            item = rules.rule(f"{GAP} {self.value(schema.get('items', True))}")
            more = rules.rule(f"{rules.pattern(',')} {item}")
            counts = f"{max(least - 1, 0)},{'' if most is None else most - 1}"
            items = item if most == 1 else f"({item} {more}{{{counts}}})"
            if least == 0:
                items += "?"
        return f'"[" {items} {rules.pattern("]")}'

    def _object(self, declared: Members) -> str:
        rules = self._rules

        def member(key: str, schema: Any) -> str:
            label = rules.terminal(f'{GAP} {key} {GAP} ":"')
            return rules.rule(f"{label} {GAP} {self.value(schema)}")

        required = [member(self._keys([key]), item) for key, item in declared.required.items()]
        optional = [member(self._keys([key]), item) for key, item in declared.optional.items()]
        repeated = []
        if declared.undeclared is not False:
            keys = self._undeclared_key(sorted(declared.declared_keys))
            repeated.append(member(keys, declared.undeclared))
        body = rules.in_any_order(required, optional, repeated, rules.pattern(","))
        return f'"{{" {body} {rules.pattern("}")}'

    def _keys(self, keys: Sequence[str]) -> str:
        spellings = [to_json(key) for key in keys]
        if self._raw_quote:
            spellings += [key for key in keys if re.fullmatch(_BARE_KEY, key)]
        elif not self._is_strict_json:
            spellings += [repr(key) for key in keys]
        return either(map(exact, spellings))

    def _undeclared_key(self, declared: Sequence[str]) -> str:
        notations = [_JSON_KEY]
        if self._raw_quote:
            notations.append(_BARE_KEY)
        elif not self._is_strict_json:
            notations.append(_PYTHON_KEY)
        any_key = either(map(regex, notations))
        return f"({any_key} & ~{self._keys(declared)})" if declared else any_key


def _is_plain_array(schema: Schema) -> bool:
    items = schema.get("items", True)
    return keywords(schema) <= _PLAIN_ARRAY_KEYWORDS and (items is True or isinstance(items, dict))
