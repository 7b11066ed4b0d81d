"""Writes the grammar of a whole reply, in llguidance's Lark: reasoning, then text or calls."""

import json
from collections.abc import Iterable
from itertools import count
from typing import Any

from llguidance import regex_to_lark
from llguidance.gbnf_to_lark import any_to_lark

from gateway.errors import RequestError, quoted
from gateway.reply.constraints import (
    OutputFormat,
    Reasoning,
    ReplyConstraints,
    Schema,
    Tool,
    is_plain_text,
    keywords,
)
from gateway.reply.formats import KeyValueFormat, ReplyFormat

# One way to space JSON, so that a model cannot lose itself in white space.
SPACING = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
GAP = r"/[ \n]{1,2}/?"  # optional white space
ANY = "/(?s:.*)/"
OBJECT_KEYWORDS = {"type", "properties", "required", "additionalProperties", "$defs", "definitions"}
# Schema generators write these often. They rule nothing out, but llguidance refuses them.
NO_OP_KEYWORDS = (("propertyNames", {"type": "string"}), ("uniqueItems", False))


def reply_grammar(form: ReplyFormat, constraints: ReplyConstraints, reasoning: Reasoning) -> str:
    return _GrammarBuilder(form, constraints).grammar(reasoning)


def format_lark(output_format: OutputFormat) -> str:
    match output_format.kind:
        case "json":
            return f"start: {_json(output_format.value)}"
        case "choice":
            return f"start: {_either(map(_exact, output_format.value))}"
        case "regex":
            return f"start: /{regex_to_lark(output_format.value, 'd')}/"
        case "grammar":
            try:
                return str(any_to_lark(output_format.value))
            except Exception as fault:  # its GBNF reader raises the plain class
                raise RequestError(
                    f"{output_format.param}: {fault}", output_format.param
                ) from fault


class _GrammarBuilder:
    def __init__(self, form: ReplyFormat, constraints: ReplyConstraints) -> None:
        self._reasoning = form.reasoning
        self._calls = form.calls
        self._constraints = constraints
        self._rules: list[str] = []
        self._numbers = count()

    def grammar(self, reasoning: Reasoning) -> str:
        body = self._body()
        rest_of_reasoning = f"{self._up_to(self._reasoning.close)} {GAP}"
        if reasoning == "open":
            body = f"{rest_of_reasoning} {body}"
        elif reasoning == "possible" and self._reasoning.native:
            body = f"({_exact(self._reasoning.open)} {rest_of_reasoning})? {body}"
        grammars = [{"lark_grammar": "\n".join([f"start: {body}", *self._rules])}]
        if output_format := self._constraints.output_format:
            grammars.append({"name": "shape", "lark_grammar": format_lark(output_format)})
        return json.dumps({"grammars": grammars})

    def _body(self) -> str:
        options = []
        if self._constraints.tool_choice != "required":
            text = (
                "@shape"
                if self._constraints.output_format
                else self._text_without(self._calls.open)
            )
            options.append(f"{_exact(self._calls.content_open)} {text}")
        if self._constraints.allowed_tools:
            options.append(self._tool_calls())
        return _either(options)

    def _tool_calls(self) -> str:
        calls = self._calls
        constraints = self._constraints
        text_may_lead = (
            constraints.tool_choice == "auto"
            and not constraints.output_format
            and not calls.anchored
        )
        if text_may_lead:
            opening = _either(self._text_up_to(tag) for tag in calls.open)
        else:
            opening = _either(_exact(tag) for tag in calls.open)
        call = self._rule(_either(self._call(tool) for tool in constraints.allowed_tools))
        more_calls = ""
        if constraints.parallel and calls.separator:
            more_calls = f"({_loose(calls.separator)} {call})*"
        return f"{opening} {_loose(calls.lead)} {call} {more_calls} {_loose(calls.close)}"

    def _call(self, tool: Tool) -> str:
        calls = self._calls
        arguments = self._pairs(tool, calls.pairs) if calls.pairs else _json(_closed_schema(tool))
        name = _either(
            _loose(f"{calls.before_name}\0{after}", tool.name) for after in calls.after_name
        )
        return f"{name} {arguments} {_loose(calls.after_arguments)}"

    def _pairs(self, tool: Tool, pairs: KeyValueFormat) -> str:
        _check_pairs_can_enforce(tool)
        required = tool.parameters.get("required", [])
        keys = sorted(tool.properties) if pairs.sorted else list(tool.properties)
        # The rules are built from the last key back. Each key needs two, because a separator
        # comes before its pair only if an earlier pair was written.
        as_first = '""'
        as_later = '""'
        for key in reversed(keys):
            label = _exact(pairs.before_key + key + pairs.after_key)
            pair = self._rule(f"{label} {self._value(tool, key, pairs)}")
            first_body = f"{pair} {as_later}"
            later_body = f"{_exact(pairs.between)} {pair} {as_later}"
            if key not in required:
                first_body += f" | {as_first}"
                later_body += f" | {as_later}"
            as_first = self._rule(first_body)
            as_later = self._rule(later_body)
        return as_first

    def _value(self, tool: Tool, key: str, pairs: KeyValueFormat) -> str:
        schema = tool.properties[key]
        if not is_plain_text(schema):
            definitions = {
                name: tool.parameters[name]
                for name in ("$defs", "definitions")
                if name in tool.parameters
            }
            return f"{_json({'allOf': [schema], **definitions})} {_exact(pairs.after_value)}"
        if "enum" in schema:
            return _either(
                _exact(f"{pairs.quote}{option}{pairs.quote}{pairs.after_value}")
                for option in schema["enum"]
            )
        rest = (pairs.quote + pairs.after_value).removeprefix(pairs.text_end)
        return f"{_exact(pairs.quote)} {self._up_to(pairs.text_end)} {_exact(rest)}"

    def _up_to(self, tag: str) -> str:
        return self._rule(f"{ANY} {_exact(tag)}", attributes="[lazy]")

    def _text_without(self, tags: Iterable[str]) -> str:
        name = f"TEXT{next(self._numbers)}"
        with_tag = f"{ANY} {_either(map(_exact, tags))} {ANY}"
        self._rules.append(f"{name}: {self._content()} & ~({with_tag})")
        return name

    def _text_up_to(self, tag: str) -> str:
        return self._rule(f"{self._content()} {_exact(tag)}", attributes="[lazy]")

    def _content(self) -> str:
        """Any text that does not begin as reasoning does.

        The lexer is greedy and never goes back, so it would read the reasoning as this text.
        """
        if not self._reasoning.native:
            return ANY
        name = f"CONTENT{next(self._numbers)}"
        reasoning = rf"/\s*/ {_exact(self._reasoning.open)} {ANY}"
        self._rules.append(f"{name}: {ANY} & ~({reasoning})")
        return name

    def _rule(self, body: str, attributes: str = "") -> str:
        name = f"rule{next(self._numbers)}"
        self._rules.append(f"{name}{attributes}: {body}")
        return name


def _check_pairs_can_enforce(tool: Tool) -> None:
    unsupported = keywords(tool.parameters) - OBJECT_KEYWORDS
    required = tool.parameters.get("required", [])
    if unsupported:
        keyword = min(unsupported)
    elif not isinstance(required, list) or not _declares_all(tool, required):
        keyword = "required"
    else:
        return
    raise RequestError(
        f"tools: this model's format cannot enforce {quoted(keyword)} in {tool.name}.", "tools"
    )


def _declares_all(tool: Tool, keys: Iterable[object]) -> bool:
    return all(isinstance(key, str) and key in tool.properties for key in keys)


def _closed_schema(tool: Tool) -> Schema:
    """Forbids undeclared arguments where it safely can, so that the model invents none."""
    schema = {"type": "object", **tool.parameters}
    required = schema.get("required")
    requires_undeclared = isinstance(required, list) and not _declares_all(tool, required)
    is_free_form = bool(tool.parameters) and not tool.properties
    if not requires_undeclared and not is_free_form and keywords(schema) <= OBJECT_KEYWORDS:
        schema.setdefault("additionalProperties", False)
    return schema


def _json(schema: Schema) -> str:
    return f"%json {json.dumps({**_without_no_ops(schema), 'x-guidance': SPACING})}"


def _without_no_ops(node: Any) -> Any:
    if isinstance(node, list):
        return [_without_no_ops(item) for item in node]
    if not isinstance(node, dict):
        return node
    kept = {}
    for keyword, value in node.items():
        if keyword in ("const", "enum"):  # these hold data, not schemas
            kept[keyword] = value
        elif (keyword, value) not in NO_OP_KEYWORDS:
            kept[keyword] = _without_no_ops(value)
    return kept


def _exact(text: str) -> str:
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")


def _loose(text: str, name: str = "") -> str:
    """White space in the text is optional. A NUL in it stands for the name."""
    words = text.replace("\n", " ").split(" ")
    return f" {GAP} ".join(_exact(word.replace("\0", name)) for word in words)


def _either(options: Iterable[str]) -> str:
    return f"({' | '.join(options)})"
