"""The tags that a tokenizer's `response_template` declares, where a grammar can be made of them."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from gateway.reply.formats import CallFormat, ReasoningFormat

_WHITE_SPACE_PATTERN = re.compile(r"\\[sn][*+?]?")
_ESCAPED_SYMBOL = re.compile(r"\\(\W)")
_REGEX_SYNTAX = re.compile(r"\\\w|[][(){}|.*+?^$]")


def declared_reasoning(fields: Mapping[str, Any], default: ReasoningFormat) -> ReasoningFormat:
    field = fields.get("reasoning_content") or fields.get("thinking") or {}
    opening = _literal_tag(field, "open")
    closing = _literal_tag(field, "close")
    if not opening or not closing:
        return default
    if default.close.startswith(closing):  # ours may go on to where the answer begins
        closing = default.close
    return replace(default, open=opening, close=closing, native=True)


def declared_calls(fields: Mapping[str, Any], default: CallFormat) -> CallFormat:
    field = fields.get("tool_calls", {})
    if field.get("content") != "json" or field.get("transform", {}).get("function") != "{content}":
        return default
    opening = _literal_tag(field, "open")
    closing = _literal_tag(field, "close")
    if not opening or not closing:
        return default
    start = f'{opening}\n{{"name": "'
    end = f"}}\n{closing}"
    return CallFormat(
        open=[start],
        head=['$name", "arguments": '],
        close=[end],
        separator=f"{end}\n{start}" if field.get("repeats") else None,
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
