"""Formats that a chat template does not show: from templates/, or from a `response_template`."""

import re
import tomllib
from collections.abc import Mapping
from dataclasses import replace
from importlib.resources import files
from typing import Any

from gateway.reply.formats import CallFormat, KeyValueFormat, ReasoningFormat, TextFormat

_WHITE_SPACE_PATTERN = re.compile(r"\\[sn][*+?]?")
_ESCAPED_SYMBOL = re.compile(r"\\(\W)")
_REGEX_SYNTAX = re.compile(r"\\\w|[][(){}|.*+?^$]")


def listed_calls(template: str) -> CallFormat:
    entry = _matching_entry("tool_formats.toml", template)
    entry.pop("variants", None)
    entry.pop("text", None)
    if "pairs" in entry:
        entry["pairs"] = KeyValueFormat(**entry["pairs"])
    return CallFormat(**entry)


def with_listed_variants(calls: CallFormat, template: str) -> CallFormat:
    """Adds the spellings that a model uses, though its template writes only one."""
    entry = _matching_entry("tool_formats.toml", template)
    if not entry.get("variants") or calls.pairs:
        return calls
    return replace(
        calls,
        open=list(dict.fromkeys([*calls.open, *entry["open"]])),
        head=list(dict.fromkeys([*calls.head, *entry["head"]])),
    )


def listed_text(template: str) -> TextFormat | None:
    entry = _matching_entry("tool_formats.toml", template)
    return TextFormat(**entry["text"]) if "text" in entry else None


def listed_reasoning(template: str) -> ReasoningFormat:
    return ReasoningFormat(**_matching_entry("reasoning_formats.toml", template))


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


def _matching_entry(table: str, template: str) -> dict[str, Any]:
    text = (files("templates") / table).read_text(encoding="utf-8")
    entries: list[dict[str, Any]] = list(tomllib.loads(text).values())
    for entry in entries:
        signature = entry.pop("detect")
        if all(part in template for part in signature):
            return entry
    return entries[-1] | {"native": False}


def _literal_tag(field: Mapping[str, Any], side: str) -> str | None:
    """The tag as plain text. None if it is a pattern that matches more than one text."""
    if isinstance(field.get(side), str):
        return str(field[side]).strip()
    pattern = _WHITE_SPACE_PATTERN.sub("", field.get(f"{side}_pattern", ""))
    if _REGEX_SYNTAX.search(_ESCAPED_SYMBOL.sub("", pattern)):
        return None
    return _ESCAPED_SYMBOL.sub(r"\1", pattern)
