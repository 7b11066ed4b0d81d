"""Prose inside a message's markup: the `alt` or `title` of a tag, a branch of Java's `choice`."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from gateway.translation.documents.html.elements import PROSE_ATTRIBUTES
from gateway.translation.documents.messages.syntax import JAVA_CHOICE, Syntax
from gateway.translation.documents.messages.tokens import TAG

_HOLDER = re.compile(rf"(?P<choice>{JAVA_CHOICE})|{TAG}")
_ATTRIBUTE = re.compile(
    r"""\s(?P<name>[^\s="']++)\s*+=\s*+(?P<value>"[^"]*+"|'[^']*+')(?=[\s/>])"""
)
_BRANCH = re.compile(r"[,|]\s*+[-+\d.∞]++\s*+[#<≤](?P<text>(?:[^{}|]|\{[^{}]*+\})*+)")
_IN_QUOTES = {
    '"': Syntax(escapes={'"': "&quot;"}, reserved="<>"),
    "'": Syntax(escapes={"'": "’"}, reserved="<>"),
}
# Java wants an apostrophe twice in one branch and four times in another. A curly one is safe.
_IN_BRANCH = Syntax(r"'[{}|#<][^']*+'", {"'": "’"}, reserved="|#<")


class NestedText(NamedTuple):
    start: int
    end: int
    text: str
    syntax: Syntax  # what its place adds to the syntax of the message


def nested_texts(markup: str) -> Iterator[NestedText]:
    for holder in _HOLDER.finditer(markup):
        if holder["choice"]:
            for branch in _BRANCH.finditer(markup, *holder.span()):
                text = re.sub("(?:'')++", "’", branch["text"])
                yield NestedText(*branch.span("text"), text, _IN_BRANCH)
            continue
        for attribute in _ATTRIBUTE.finditer(markup, *holder.span()):
            if attribute["name"].lower() in PROSE_ATTRIBUTES:
                start, end = attribute.span("value")
                text = markup[start + 1 : end - 1]
                yield NestedText(start + 1, end - 1, text, _IN_QUOTES[markup[start]])
