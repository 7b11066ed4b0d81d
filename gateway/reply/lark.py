"""Writes the grammar of a whole reply, in llguidance's Lark: reasoning, then text or calls."""

import json
from collections.abc import Iterable
from itertools import count
from typing import Any

from llguidance import regex_to_lark
from llguidance.gbnf_to_lark import any_to_lark

from gateway.errors import RequestError, quoted
from gateway.reply.expectation import (
    Expectation,
    Reasoning,
    Schema,
    Shape,
    Tool,
    is_plain_text,
    keywords,
)
from gateway.reply.formats import Pairs, ReplyFormat

# One way to space JSON, so that a model cannot lose itself in white space.
SPACING = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
GAP, ANY = r"/[ \n]{1,2}/?", "/(?s:.*)/"
PAIR_KEYWORDS = {"type", "properties", "required", "additionalProperties", "$defs", "definitions"}


def reply_grammar(form: ReplyFormat, expected: Expectation, reasoning: Reasoning) -> str:
    return _Writer(form, expected).grammar(reasoning)


def shape_lark(shape: Shape) -> str:
    match shape.kind:
        case "json":
            return f"start: {_json(shape.value)}"
        case "choice":
            return f"start: {_either(map(_exact, shape.value))}"
        case "regex":
            return f"start: /{regex_to_lark(shape.value, 'd')}/"
        case "grammar":
            try:
                return str(any_to_lark(shape.value))
            except Exception as fault:  # its GBNF reader raises the plain class
                raise RequestError(f"{shape.param}: {fault}", shape.param) from fault


class _Writer:
    def __init__(self, form: ReplyFormat, expected: Expectation) -> None:
        self._form, self._calls, self._expected = form, form.calls, expected
        self._rules: list[str] = []
        self._numbers = count()

    def grammar(self, reasoning: Reasoning) -> str:
        marks, body = self._form.reasoning, self._body()
        thought = f"{self._up_to(marks.close)} {GAP}"
        if reasoning == "open":
            body = f"{thought} {body}"
        elif reasoning == "possible" and marks.native:
            body = f"({_exact(marks.open)} {thought})? {body}"
        grammars = [{"lark_grammar": "\n".join([f"start: {body}", *self._rules])}]
        if shape := self._expected.shape:
            grammars.append({"name": "shape", "lark_grammar": shape_lark(shape)})
        return json.dumps({"grammars": grammars})

    def _body(self) -> str:
        calls, expected, options = self._calls, self._expected, []
        if expected.calling != "required":
            text = "@shape" if expected.shape else self._text_without(calls.open)
            options.append(f"{_exact(calls.content_open)} {text}")
        if expected.callable:
            after_text = expected.calling == "auto" and not (expected.shape or calls.anchored)
            opening = _either(map(self._text_up_to if after_text else _exact, calls.open))
            call = self._rule(_either(map(self._call, expected.callable)))
            more = (
                f"({_loose(calls.separator)} {call})*"
                if expected.parallel and calls.separator
                else ""
            )
            options.append(f"{opening} {_loose(calls.lead)} {call} {more} {_loose(calls.close)}")
        return _either(options)

    def _call(self, tool: Tool) -> str:
        calls = self._calls
        arguments = self._pairs(tool, calls.pairs) if calls.pairs else _json(_closed(tool))
        head = _either(
            _loose(f"{calls.before_name}\0{after}", tool.name) for after in calls.after_name
        )
        return f"{head} {arguments} {_loose(calls.after_arguments)}"

    def _pairs(self, tool: Tool, pairs: Pairs) -> str:
        """Works back from the last key. `first` has written nothing yet, and `later` has."""
        required = tool.parameters.get("required", [])
        undeclared = not isinstance(required, list) or any(
            k not in list(tool.properties) for k in required
        )
        other = keywords(tool.parameters) - PAIR_KEYWORDS
        if other or undeclared:
            keyword = quoted(min(other, default="required"))
            raise RequestError(
                f"tools: this model's format cannot enforce {keyword} in {tool.name}.", "tools"
            )
        first = later = '""'
        for key in reversed(sorted(tool.properties) if pairs.sorted else list(tool.properties)):
            label = _exact(pairs.before_key + key + pairs.after_key)
            pair = self._rule(f"{label} {self._value(tool, key, pairs)}")
            skips = ("", "") if key in required else (f" | {first}", f" | {later}")
            first = self._rule(f"{pair} {later}{skips[0]}")
            later = self._rule(f"{_exact(pairs.between)} {pair} {later}{skips[1]}")
        return first

    def _value(self, tool: Tool, key: str, pairs: Pairs) -> str:
        schema = tool.properties[key]
        if not is_plain_text(schema):
            shared = {
                name: tool.parameters[name]
                for name in ("$defs", "definitions")
                if name in tool.parameters
            }
            return f"{_json({'allOf': [schema], **shared})} {_exact(pairs.after_value)}"
        if "enum" in schema:
            return _either(
                _exact(f"{pairs.quote}{o}{pairs.quote}{pairs.after_value}") for o in schema["enum"]
            )
        rest = (pairs.quote + pairs.after_value).removeprefix(pairs.text_end)
        return f"{_exact(pairs.quote)} {self._up_to(pairs.text_end)} {_exact(rest)}"

    def _up_to(self, mark: str) -> str:
        return self._rule(f"{ANY} {_exact(mark)}", attributes="[lazy]")

    def _text_without(self, marks: Iterable[str]) -> str:
        name = f"TEXT{next(self._numbers)}"
        with_mark = f"{ANY} {_either(map(_exact, marks))} {ANY}"
        self._rules.append(f"{name}: {self._content()} & ~({with_mark})")
        return name

    def _text_up_to(self, mark: str) -> str:
        return self._rule(f"{self._content()} {_exact(mark)}", attributes="[lazy]")

    def _content(self) -> str:
        """Any text that does not begin as reasoning does.

        The lexer is greedy and never goes back, so it would read the reasoning as this text.
        """
        if not self._form.reasoning.native:
            return ANY
        name = f"CONTENT{next(self._numbers)}"
        reasoning = rf"/\s*/ {_exact(self._form.reasoning.open)} {ANY}"
        self._rules.append(f"{name}: {ANY} & ~({reasoning})")
        return name

    def _rule(self, body: str, attributes: str = "") -> str:
        name = f"rule{next(self._numbers)}"
        self._rules.append(f"{name}{attributes}: {body}")
        return name


def _closed(tool: Tool) -> Schema:
    """An open object would let the model invent arguments."""
    schema = {"type": "object", **tool.parameters}
    required = schema.get("required")
    declared = not isinstance(required, list) or all(
        isinstance(k, str) and k in tool.properties for k in required
    )
    if declared and (tool.properties or not tool.parameters) and keywords(schema) <= PAIR_KEYWORDS:
        schema.setdefault("additionalProperties", False)
    return schema


def _json(schema: Schema) -> str:
    return f"%json {json.dumps({**_without_truisms(schema), 'x-guidance': SPACING})}"


def _without_truisms(node: Any) -> Any:
    """Schema generators write these often. They rule nothing out, but llguidance refuses them."""
    if isinstance(node, list):
        return list(map(_without_truisms, node))
    if not isinstance(node, dict):
        return node
    truisms = (("propertyNames", {"type": "string"}), ("uniqueItems", False))
    return {
        k: v if k in ("const", "enum") else _without_truisms(v)
        for k, v in node.items()
        if (k, v) not in truisms
    }


def _exact(text: str) -> str:
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")


def _loose(text: str, name: str = "") -> str:
    """White space in the text is optional. A NUL in it stands for the name."""
    words = text.replace("\n", " ").split(" ")
    return f" {GAP} ".join(_exact(word.replace("\0", name)) for word in words)


def _either(options: Iterable[str]) -> str:
    return f"({' | '.join(options)})"
