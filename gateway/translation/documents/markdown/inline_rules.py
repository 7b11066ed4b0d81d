"""Inline rules for what GitHub and site generators add to Markdown. Each notes where it ended."""

import re
from collections.abc import Callable

from markdown_it.rules_inline import StateInline

from gateway.translation.documents.markdown.elements import OPENING, KeptElements

Rule = Callable[[StateInline, bool], bool]

URL_START = r"(?<![A-Za-z0-9])(?:https?://|ftp://|www\.)"
_IN_URL = r"(?:[^\s<>\[\]()`*\"“”«»\u3000-\u303f\uff00-\uffef]|\*(?=[\w/]|\.\w))"
TEMPLATE_TAG = r"\{\{(?:[^{}]|\{[^{}]*+\})*+\}\}|\{%(?:[^{%]|%(?!\})|\{(?!%))*+%\}"
_TEX = r"(?:[^\\]|\\[^()\[\]])*+"
# Brackets are also escaped in prose, which has words and no commands.
_LOOKS_LIKE_TEX = (
    r"[^\\]*+\\[a-zA-Z]|\s*+[a-zA-Z](?:_\w++)?\s*+\\\)"
    r"|(?![^\\]*?[a-z]{2} [a-z]{2,}+ [a-z]{2})[^\\^=]*+[=^]"
)
_ATTRIBUTE = r"""(?:[#.][\w:-]++|[\w-]++=(?:"[^"{}]*+"|'[^'{}]*+'|[^\s{}]++))"""
ATTRIBUTES = rf"\{{:? *+(?:{_ATTRIBUTE} *+)++\}}"

# Each is a group that is named after its token.
_EXTENSIONS = re.compile(
    "|".join(
        (
            rf"(?P<url>{URL_START}(?:{_IN_URL}|\({_IN_URL}*+\))+(?<![?!.,:;_~'’\\]))",
            rf"(?P<statement>(?=\{{%)(?:{TEMPLATE_TAG}))",
            rf"(?P<template>{TEMPLATE_TAG})",
            rf"(?P<attributes>{ATTRIBUTES}|(?<=[)\]`])\{{ [\w-]++ \}})",
            r"(?P<role>(?:\{[\w:-]{1,40}+\}|:[a-z]{1,20}+:)`[^`]++`(?!`))",
            r"(?P<maths>\$\$[^$`]++\$\$|\$`[^`]++`\$"
            r"|(?<![\w$])\$(?!\s)(?:[^$`\]]|\](?![(\[]))++(?<![\s\\])\$(?![0-9A-Za-z]))",
            rf"(?P<tex>\\[(\[](?={_LOOKS_LIKE_TEX}){_TEX}\\[)\]])",
            r"(?P<footnote>\[\^[^\s\[\]]++\])",
            r"(?P<note>\^\[[^\[\]`]++\](?![(\[]))",
            r"(?P<wiki>!?\[\[[^\[\]`\n]++\]\](?![(\[]))",
        )
    )
)
_LABEL = re.compile(r"\[[^\[\]`]*+\](?![(\[])")
DEEPEST_BRACKETS = 20  # markdown-it's usual limit; each level is another pass over them
# Code, maths, tags and escapes may hide brackets, so the count ends at them. It is just
# under the limit, past which markdown-it also misses the links that follow.
_TOO_DEEP = re.compile(rf"(?:[^\[\]`<$\\{{]*+\[){{{DEEPEST_BRACKETS - 2}}}")
_INDEX = re.compile(r"""(?<=[A-Za-z0-9])\[[\w'":-]*+\]""")  # a[i][j]


class State(StateInline):
    kept_elements: KeptElements


def with_end(rule: Rule) -> Rule:
    """markdown-it keeps no positions, and they are needed to give back the source's bytes."""

    def rule_with_end(state: StateInline, silent: bool) -> bool:
        count = len(state.tokens)
        matched = rule(state, silent)
        if matched and len(state.tokens) > count:
            state.tokens[-1].meta["end"] = state.pos
        return matched

    return rule_with_end


def brackets_too_deep(state: StateInline, silent: bool) -> bool:
    """They are text. Each rule for links would find that out by a pass over all their levels."""
    if silent or state.src[state.pos] not in "![":
        return False
    if not _TOO_DEEP.match(state.src, state.pos, state.posMax):
        return False
    state.pending += state.src[state.pos]
    state.pos += 1
    return True


def extension(state: StateInline, silent: bool) -> bool:
    # While a link's text is scanned, a token that starts with a bracket counts as a nested link.
    if silent and state.src[state.pos] in "[hfw":
        return False
    match = _EXTENSIONS.match(state.src, state.pos, state.posMax)
    if not match or not match.lastgroup:
        return False
    if not silent:
        state.push(match.lastgroup, "", 0)
    state.pos = match.end()
    return True


def kept_element(state: StateInline, silent: bool) -> bool:
    if silent or not isinstance(state, State):
        return False
    opening = OPENING.match(state.src, state.pos, state.posMax)
    if not opening or opening[0] == "<!--":
        return False
    end = state.kept_elements.end(opening[0], state.pos)
    if end is None or end > state.posMax:
        return False
    state.push("element", "", 0)
    state.pos = end
    return True


def outside_reference(state: StateInline, silent: bool) -> bool:
    """`[text][label]` whose definition is in another file, as in MkDocs."""
    start = state.pos
    if silent or state.src[start] != "[" or state.level:
        return False
    if _INDEX.match(state.src, start):
        return False
    text_end = state.md.helpers.parseLinkLabel(state, start, True)
    label = _LABEL.match(state.src, text_end + 1, state.posMax) if text_end > 0 else None
    if not label:
        return False
    limit = state.posMax
    state.pos = start + 1
    state.posMax = text_end
    state.push("link_open", "a", 1)
    state.md.inline.tokenize(state)
    state.push("link_close", "a", -1)
    state.pos = label.end()
    state.posMax = limit
    return True
