"""Cuts HTML into tokens that know their place in the source, by the rules of the HTML standard.

No library does: html.parser takes the `<` of `{% if a <b %}` for a tag, gives no places for
attributes, and reads comments and raw text differently in each release of Python.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum, auto

from gateway.translation.documents.html.elements import RAW_TEXT, VOID
from gateway.translation.documents.html.templates import TEMPLATE_TAG, prints_value

_SPACE = r" \t\n\r\f"
_TEMPLATE = re.compile(TEMPLATE_TAG)
_MARKUP = re.compile(
    rf"(?P<template>{TEMPLATE_TAG})"
    rf"|<(?P<slash>/?)(?P<name>[A-Za-z](?:{TEMPLATE_TAG}|[^{_SPACE}/>])*+)"
    r"|(?P<comment><!--(?:-?>|(?s:.*?)(?:--!?>|(?P<unclosed>\Z))))"
    r"|(?P<cdata><!\[CDATA\[(?s:(?!<!\[CDATA\[|\]\]>).)*+\]\]>)"
    r"|<!(?i:doctype)[^>\[]*+\[(?:[^\]<]|<![A-Z-])*+\]\s*+>"
    r"|<(?:[!?]|/(?!\Z))[^>]*+>?"
)
_ATTRIBUTE = re.compile(
    rf"[{_SPACE}/]*+(?P<name>=?(?:{TEMPLATE_TAG}|[^{_SPACE}/>=])*+)"
    rf"(?:[{_SPACE}]*+=[{_SPACE}]*+(?:"
    rf"""(?P<quote>["'])(?P<quoted>(?:{TEMPLATE_TAG}|(?!(?P=quote))(?s:.))*+)(?P=quote)?"""
    rf"|(?P<bare>(?:{TEMPLATE_TAG}|[^{_SPACE}>])*+)))?"
)
_TAG_END = re.compile(rf"[{_SPACE}/]*+(?:>|\Z)")
_IN_SCRIPT = re.compile(rf"<!(?=--)|-->|</?script(?=[{_SPACE}/>])", re.IGNORECASE)
_XHTML = re.compile(r"""<\?xml\s|xmlns=["']http://www\.w3\.org/1999/xhtml""")
_PREAMBLE = re.compile(r"\ufeff?(?P<front_matter>---[\r\n]++\w[\w-]*+:(?s:.*?)[\r\n]---(?!\S))?")


class Kind(Enum):
    TEXT = auto()
    START = auto()
    END = auto()
    COMMENT = auto()
    VALUE = auto()  # a template's tag that prints something
    OTHER = auto()  # a doctype, a template's statement


@dataclass(frozen=True, slots=True)
class Value:
    """Where an attribute's value stands, without its quotes."""

    start: int
    end: int
    quote: str


@dataclass(slots=True, eq=False)
class Token:
    kind: Kind
    start: int
    end: int
    name: str = ""
    attributes: dict[str, Value] = field(default_factory=dict)
    is_empty: bool = False  # a start tag that has no end tag
    # These are found by `tree.annotate`.
    is_hidden: bool = False  # from the model
    partner: "Token | None" = None  # the other tag, if the element nests properly
    prose_values: tuple[Value, ...] = ()


def tokenize(source: str, warnings: list[str]) -> Iterator[Token]:
    is_xhtml = _XHTML.search(source, 0, 1024) is not None
    preamble = _PREAMBLE.match(source)
    assert preamble
    if preamble["front_matter"]:
        warnings.append("The front matter of an HTML page is not translated.")
    done = preamble.end()
    foreign_depth = 0
    while markup := _MARKUP.search(source, done):
        if done < markup.start():
            yield Token(Kind.TEXT, done, markup.start())
        if markup["name"]:
            token = _tag(source, markup, is_xhtml or foreign_depth > 0, warnings)
        else:
            token = _other_markup(source, markup, warnings)
        yield token
        done = token.end
        if token.name in ("svg", "math") and not token.is_empty:
            foreign_depth = max(0, foreign_depth + (1 if token.kind is Kind.START else -1))
        if token.kind is Kind.START and token.name in RAW_TEXT and not token.is_empty:
            done = _end_of_raw_text(source, token)
            yield from text_tokens(source, token.end, done)
    if done < len(source):
        yield Token(Kind.TEXT, done, len(source))


def text_tokens(source: str, start: int, end: int) -> Iterator[Token]:
    """Of a stretch that can hold templates' tags, but no HTML."""
    for tag in _TEMPLATE.finditer(source, start, end):
        if start < tag.start():
            yield Token(Kind.TEXT, start, tag.start())
        yield _template_token(source, tag)
        start = tag.end()
    if start < end:
        yield Token(Kind.TEXT, start, end)


def never_closed(what: str, source: str, start: int) -> str:
    line = source.count("\n", 0, start) + 1
    return f"{what} on line {line} is never closed, so what follows it is not translated."


def _template_token(source: str, tag: re.Match[str]) -> Token:
    kind = Kind.VALUE if prints_value(source, tag.start()) else Kind.OTHER
    return Token(kind, *tag.span())


def _other_markup(source: str, markup: re.Match[str], warnings: list[str]) -> Token:
    if markup["template"]:
        return _template_token(source, markup)
    if markup["unclosed"] is not None:
        warnings.append(never_closed("The comment", source, markup.start()))
    if markup["cdata"]:
        warnings.append("CDATA sections are not translated.")
    return Token(Kind.COMMENT if markup["comment"] else Kind.OTHER, *markup.span())


def _tag(source: str, head: re.Match[str], is_xml: bool, warnings: list[str]) -> Token:
    name = head["name"].lower()
    attributes: dict[str, Value] = {}
    done = head.end()
    while not (tail := _TAG_END.match(source, done)):
        attribute = _ATTRIBUTE.match(source, done)
        assert attribute
        attributes.setdefault(attribute["name"].lower(), _value(attribute))
        done = attribute.end()
    if not tail[0].endswith(">"):
        warnings.append(never_closed("The tag", source, head.start()))
        return Token(Kind.OTHER, head.start(), tail.end())
    if head["slash"]:
        return Token(Kind.END, head.start(), tail.end(), name)
    # Only XML honours the slash. Elsewhere too its author meant an empty element, but a browser
    # would run what follows `<script/>`.
    slash_counts = is_xml or name not in ("script", "style")
    is_empty = name in VOID or (slash_counts and tail[0].endswith("/>"))
    return Token(Kind.START, head.start(), tail.end(), name, attributes, is_empty)


def _value(attribute: re.Match[str]) -> Value:
    if attribute["quote"]:
        return Value(*attribute.span("quoted"), attribute["quote"])
    if attribute["bare"]:
        return Value(*attribute.span("bare"), "")
    return Value(attribute.end(), attribute.end(), "")


def _end_of_raw_text(source: str, tag: Token) -> int:
    if tag.name == "script":
        return _end_of_script(source, tag.end)
    end_tag = re.compile(rf"</{tag.name}[{_SPACE}/>]", re.IGNORECASE).search(source, tag.end)
    return end_tag.start() if end_tag and tag.name != "plaintext" else len(source)


def _end_of_script(source: str, start: int) -> int:
    """After `<!--`, a script may write a whole `<script></script>` without ending itself."""
    in_comment = False
    in_inner_script = False
    for match in _IN_SCRIPT.finditer(source, start):
        found = match[0].lower()
        if found == "<!":
            in_comment = True
        elif found == "-->":
            in_comment = False
            in_inner_script = False
        elif found == "<script":
            in_inner_script = in_comment
        elif in_inner_script:
            in_inner_script = False
        else:
            return match.start()
    return len(source)
