"""Turns the Markdown and the tags in a stretch of plain text into marks."""

import re
from collections.abc import Iterator, Set
from dataclasses import dataclass
from html.entities import html5

from gateway.translation.documents.segments import Anchor, Closing, Inline, Kept, Mark, Opening
from gateway.translation.documents.text.tags import tag_name, tag_spans
from gateway.translation.protected import protected_spans

_LABEL = r"[^\[\]\r\n]{0,200}+"
_TARGET = r"""(?:<[^<>\n]*+>|(?:[^\s()]|\([^\s()]*+\)){0,100000}+)"""
_TITLE = r"""(?:\s++(?:"[^"]{0,500}+"|'[^']{0,500}+'))?"""
_TOKEN = re.compile(
    r"(?=[\\<{&\[!\]*_~|])(?:"  # so that a long line of prose is passed over quickly
    r"(?P<kept>\\[*_\[\]|<>#]|<(?:[a-z]++:[^\s<>]++|[^\s<>@]++@[^\s<>]++)>|\{\\[^{}]{1,100}+\})"
    r"|(?P<entity>&#?\w{1,32}+;)"
    rf"|(?P<footnote>\[\^{_LABEL}\])"
    r"|(?P<bracket>!?\[)"
    rf"|(?P<target>\](?:\({_TARGET}{_TITLE}\)|\[{_LABEL}\])?)"
    r"|(?P<emphasis>\*++|_++|~~++)"
    r"|(?P<tag><)"
    r"|(?P<pipe>\|))"
)
_DEFINITION = re.compile(rf"\[({_LABEL})\]:")
_PROSE_IN_MARKUP = re.compile(
    r"""(?:\s(?:alt|title|placeholder|aria-label)=["']?|\]\([^\s()]*+\s++["'])[^\W\d_]"""
)
_DEEPEST = 16  # what is nested deeper is not paired


@dataclass(frozen=True, slots=True)
class Token:
    kind: str
    start: int
    end: int


def link_labels(source: str) -> set[str]:
    return {label.casefold() for label in _DEFINITION.findall(source)}


def tokens(text: str) -> Iterator[Token]:
    """What may be markup. Nothing inside an address, a code span or a placeholder is."""
    match = _TOKEN.search(text)
    if not match:
        return
    tag_ends = dict(tag_spans(text))
    protected = list(protected_spans(text))[::-1]
    done = 0
    while match:
        start, end = match.span()
        while protected and (protected[-1][1] <= start or protected[-1][0] < done):
            protected.pop()
        if protected and protected[-1][0] <= start:
            end = protected[-1][1]
        elif match.lastgroup != "tag" or start in tag_ends:
            end = tag_ends.get(start, end)
            yield Token(str(match.lastgroup), start, end)
            done = end
        match = _TOKEN.search(text, end)


def has_prose_in_markup(text: str) -> bool:
    """In a link's title or a tag's attribute."""
    if not _PROSE_IN_MARKUP.search(text):
        return False
    return any(_PROSE_IN_MARKUP.search(text, token.start, token.end) for token in tokens(text))


def marked(text: str, labels: Set[str]) -> list[tuple[int, int, type[Mark]]]:
    """Where the marks are, in order. `labels` are those of the links that the document defines."""
    marks: list[tuple[int, int, type[Mark]]] = []
    unclosed: list[tuple[str, int]] = []  # what would close it, and its place in `marks`
    for token in tokens(text):
        source = text[token.start : token.end]
        opens, closes = _pairing(text, token)
        awaited = [key for key, _ in unclosed]
        if closes in awaited:
            depth = len(awaited) - 1 - awaited[::-1].index(closes)
            place = unclosed[depth][1]
            start, end, _ = marks[place]
            is_shortcut = source in ("]", "][]")
            if is_shortcut and text[end : min(token.start, end + 200)].casefold() in labels:
                marks[place:] = [(start, token.end, Kept)]  # its text names its target
            elif source == "]":
                del unclosed[depth]
                marks[place] = (start, start, Kept)
                continue
            else:
                marks[place] = (start, end, Opening)
                marks.append((token.start, token.end, Closing))
            del unclosed[depth:]
            continue
        if opens:
            unclosed = [*unclosed[-_DEEPEST:], (opens, len(marks))]
        if token.kind == "footnote" or source.startswith("<!--"):
            marks.append((token.start, token.end, Anchor))
        elif opens or _is_kept(token, source):
            marks.append((token.start, token.end, Kept))
    return [(start, end, kind) for start, end, kind in marks if start < end]


def with_marks(text: str, labels: Set[str]) -> list[Inline]:
    inlines: list[Inline] = []
    done = 0
    for start, end, kind in marked(text, labels):
        inlines += [text[done:start], kind(text[start:end])]
        done = end
    return [inline for inline in [*inlines, text[done:]] if inline]


def _pairing(text: str, token: Token) -> tuple[str, str]:
    """The kind of pair that a token may open, and the kind that it may close."""
    source = text[token.start : token.end]
    if token.kind == "bracket":
        return "[", ""
    if token.kind == "target":
        return "", "["
    if token.kind == "tag" and source.startswith("</"):
        return "", tag_name(source)
    if token.kind == "tag" and not source.endswith("/>") and "</" not in source:
        return tag_name(source), ""
    if token.kind != "emphasis" or len(source) > 3:
        return "", ""
    before = text[token.start - 1 : token.start] or " "
    after = text[token.end : token.end + 1] or " "
    may_open = not after.isspace() and not _is_in_word(before)
    may_close = not before.isspace() and not _is_in_word(after)
    return source * may_open, source * may_close


def _is_in_word(character: str) -> bool:
    """Chinese and Japanese have no space beside their emphasis."""
    return character.isalnum() and character < "\u3000"


def _is_kept(token: Token, source: str) -> bool:
    if token.kind == "entity":
        return source[1] == "#" or source[1:] in html5
    if token.kind in ("target", "emphasis"):
        return len(source) > 1
    return token.kind != "pipe"
