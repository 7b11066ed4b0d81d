"""How a model marks its reasoning and its tool calls, from the tables in templates/."""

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


@dataclass(frozen=True)
class Pairs:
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
    pairs: Pairs | None = None
    content_open: str = ""
    tools_key: str | None = None
    tool_role: bool = False
    instruction: str = INSTRUCTION
    native: bool = True  # the template speaks of this format, so it may be given tools and calls

    def write(self, calls: Sequence[tuple[str, str]]) -> str:
        """Calls, each a name and its arguments in JSON, as the model would write them."""
        written = [
            f"{self.before_name}{name}{self.after_name[0]}{self._arguments(arguments)}{self.after_arguments}"
            for name, arguments in calls
        ]
        separator = self.separator or f"{self.close}\n{self.open[0]}{self.lead}"
        return f"{self.open[0]}{self.lead.rstrip()}{separator.join(written)}{self.close.lstrip()}"

    def _arguments(self, arguments: str) -> str:
        pairs, values = self.pairs, as_object(arguments)
        if not pairs or values is None:
            return arguments

        def written(value: Any) -> str:
            is_text = isinstance(value, str)
            return f"{pairs.quote}{value}{pairs.quote}" if is_text else to_json(value)

        return pairs.between.join(
            f"{pairs.before_key}{key}{pairs.after_key}{written(value)}{pairs.after_value}"
            for key, value in values.items()
        )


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

    def marks(self, *, with_calls: bool) -> str:
        """Text in which every token that the parser must see occurs."""
        calls = astuple(replace(self.calls, instruction="")) if with_calls else ()
        return f"{self.reasoning.open} {self.reasoning.close} {self.calls.content_open} {calls}"


def find_format(template: str, response_template: Mapping[str, Any] | None = None) -> ReplyFormat:
    calls = _entry("tool_formats.toml", template)
    pairs = Pairs(**calls.pop("pairs")) if "pairs" in calls else None
    found = ReplyFormat(
        CallFormat(**calls, pairs=pairs),
        ReasoningFormat(**_entry("reasoning_formats.toml", template)),
    )
    return _amended(found, (response_template or {}).get("fields", {}))


def to_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def as_object(arguments: str) -> dict[str, Any] | None:
    try:
        value = json.loads(arguments or "{}")
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def _entry(table: str, template: str) -> dict[str, Any]:
    entries = list(tomllib.loads((files("templates") / table).read_text(encoding="utf-8")).values())
    fitting = [entry for entry in entries if all(text in template for text in entry["detect"])]
    entry: dict[str, Any] = fitting[0] if fitting else entries[-1] | {"native": False}
    del entry["detect"]
    return entry


def _amended(found: ReplyFormat, fields: Mapping[str, Any]) -> ReplyFormat:
    """A tokenizer's `response_template` wins wherever a grammar can be made of what it says."""
    if marks := _marks(fields.get("reasoning_content") or fields.get("thinking") or {}):
        # A table's closing mark may go on, up to where the reply proper begins.
        close = found.reasoning.close if found.reasoning.close.startswith(marks[1]) else marks[1]
        found = replace(found, reasoning=ReasoningFormat(marks[0], close))
    calls = fields.get("tool_calls", {})
    whole_json = (
        calls.get("content") == "json" and calls.get("transform", {}).get("function") == "{content}"
    )
    if whole_json and (marks := _marks(calls)):
        hermes = CallFormat(
            open=[marks[0]],
            before_name='\n{"name": "',
            after_name=['", "arguments": '],
            after_arguments=f"}}\n{marks[1]}",
            separator=f"\n{marks[0]}" if calls.get("repeats") else None,
        )
        found = replace(found, calls=hermes)
    return found


def _marks(field: Mapping[str, Any]) -> tuple[str, str] | None:
    def literal(side: str) -> str | None:
        if isinstance(field.get(side), str):
            return str(field[side]).strip()
        pattern = re.sub(r"\\[sn][*+?]?", "", field.get(f"{side}_pattern", ""))
        is_plain = not re.search(r"\\\w|[][(){}|.*+?^$]", re.sub(r"\\\W", "", pattern))
        return re.sub(r"\\(\W)", r"\1", pattern) if is_plain else None

    opening, closing = literal("open"), literal("close")
    return (opening, closing) if opening and closing else None
