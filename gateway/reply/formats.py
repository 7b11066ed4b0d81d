"""How a model writes reasoning and tool calls. The tables in templates/ explain the fields."""

import json
import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass, replace
from importlib.resources import files
from typing import Any

INSTRUCTION = """\
You can call these tools:
<tools>{tools}</tools>

To call one, reply in exactly this form:
{example}
If no tool is needed, answer in plain words."""

_WHITE_SPACE_PATTERN = re.compile(r"\\[sn][*+?]?")
_ESCAPED_SYMBOL = re.compile(r"\\(\W)")
_REGEX_SYNTAX = re.compile(r"\\\w|[][(){}|.*+?^$]")


@dataclass(frozen=True)
class KeyValueFormat:
    """before_key KEY after_key VALUE after_value. Text is written bare, and the rest as JSON."""

    after_key: str
    before_key: str = ""
    after_value: str = ""
    between: str = ""
    quote: str = ""
    sorted: bool = False

    @property
    def text_end(self) -> str:
        return self.quote or self.after_value.rstrip()

    def write(self, arguments: Mapping[str, Any]) -> str:
        return self.between.join(self._pair(key, value) for key, value in arguments.items())

    def _pair(self, key: str, value: Any) -> str:
        text = f"{self.quote}{value}{self.quote}" if isinstance(value, str) else to_json(value)
        return f"{self.before_key}{key}{self.after_key}{text}{self.after_value}"


@dataclass(frozen=True)
class CallFormat:
    open: Sequence[str]
    after_name: Sequence[str]
    lead: str = ""
    before_name: str = ""
    after_arguments: str = ""
    separator: str | None = None
    close: str = ""
    anchored: bool = False
    pairs: KeyValueFormat | None = None
    content_open: str = ""
    tools_key: str | None = None
    tool_role: bool = False
    instruction: str = INSTRUCTION
    native: bool = True  # the template speaks of this format, so it may be given tools and calls

    def write(self, calls: Sequence[tuple[str, str]]) -> str:
        """Calls, each a name and its arguments in JSON, as the model would write them."""
        separator = self.separator
        if not separator:  # a block holds one call, so each call gets its own
            separator = f"{self.close}\n{self.open[0]}{self.lead}"
        body = separator.join(self._call(name, arguments) for name, arguments in calls)
        return f"{self.open[0]}{self.lead.rstrip()}{body}{self.close.lstrip()}"

    def _call(self, name: str, arguments: str) -> str:
        if self.pairs and (values := as_object(arguments)) is not None:
            arguments = self.pairs.write(values)
        return f"{self.before_name}{name}{self.after_name[0]}{arguments}{self.after_arguments}"


@dataclass(frozen=True)
class ReasoningFormat:
    open: str
    close: str
    switch: str = "enable_thinking"
    answer_open: str = ""
    answer_close: str = ""
    native: bool = True  # the model was trained to reason, so a grammar must leave room for it


@dataclass(frozen=True)
class ReplyFormat:
    calls: CallFormat
    reasoning: ReasoningFormat

    def tags(self, *, with_calls: bool) -> str:
        """Text in which every token that the parser must see occurs."""
        calls = astuple(replace(self.calls, instruction="")) if with_calls else ()
        return f"{self.reasoning.open} {self.reasoning.close} {self.calls.content_open} {calls}"


def find_format(template: str, response_template: Mapping[str, Any] | None = None) -> ReplyFormat:
    call_entry = _matching_entry("tool_formats.toml", template)
    if "pairs" in call_entry:
        call_entry["pairs"] = KeyValueFormat(**call_entry["pairs"])
    calls = CallFormat(**call_entry)
    reasoning = ReasoningFormat(**_matching_entry("reasoning_formats.toml", template))

    # A tokenizer's `response_template` wins wherever a grammar can be made of what it says.
    fields = (response_template or {}).get("fields", {})
    return ReplyFormat(_declared_calls(fields, calls), _declared_reasoning(fields, reasoning))


def to_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def as_object(arguments: str) -> dict[str, Any] | None:
    try:
        value = json.loads(arguments or "{}")
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def _matching_entry(table: str, template: str) -> dict[str, Any]:
    text = (files("templates") / table).read_text(encoding="utf-8")
    entries: list[dict[str, Any]] = list(tomllib.loads(text).values())
    for entry in entries:
        signature = entry.pop("detect")
        if all(part in template for part in signature):
            return entry
    return entries[-1] | {"native": False}


def _declared_reasoning(fields: Mapping[str, Any], default: ReasoningFormat) -> ReasoningFormat:
    field = fields.get("reasoning_content") or fields.get("thinking") or {}
    opening = _literal_tag(field, "open")
    closing = _literal_tag(field, "close")
    if not opening or not closing:
        return default
    if default.close.startswith(closing):  # the table's may go on to where the answer begins
        closing = default.close
    return replace(default, open=opening, close=closing, native=True)


def _declared_calls(fields: Mapping[str, Any], default: CallFormat) -> CallFormat:
    field = fields.get("tool_calls", {})
    if field.get("content") != "json" or field.get("transform", {}).get("function") != "{content}":
        return default
    opening = _literal_tag(field, "open")
    closing = _literal_tag(field, "close")
    if not opening or not closing:
        return default
    return CallFormat(
        open=[opening],
        before_name='\n{"name": "',
        after_name=['", "arguments": '],
        after_arguments=f"}}\n{closing}",
        separator=f"\n{opening}" if field.get("repeats") else None,
        tool_role=default.tool_role,
    )


def _literal_tag(field: Mapping[str, Any], side: str) -> str | None:
    """The tag as plain text. None if it is a pattern that matches more than one text."""
    if isinstance(field.get(side), str):
        return str(field[side]).strip()
    pattern = _WHITE_SPACE_PATTERN.sub("", field.get(f"{side}_pattern", ""))
    if _REGEX_SYNTAX.search(_ESCAPED_SYMBOL.sub("", pattern)):
        return None
    return _ESCAPED_SYMBOL.sub(r"\1", pattern)
