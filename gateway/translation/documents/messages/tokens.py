"""Reads a message's text as inlines, and writes text so that it is read as text again."""

import html
import re
from collections import Counter
from collections.abc import Iterator

from gateway.translation.documents.messages.syntax import NEVER, Syntax
from gateway.translation.documents.segments import Anchor, Inline, Kept, Mark
from gateway.translation.documents.tag_pairs import ENTITY, Tag
from gateway.translation.protected import protected_spans

TAG = r"</?(?:[A-Za-z][\w:.-]*+|\d++)(?:\s[^<>]*+|/)?>"
_TAG_START = r"<(?=[/!A-Za-z]|\d++/?>)"
_CODE = (
    r"<(?P<code>code|kbd|samp|tt|pre|script|style)\b[^<>]*+>[^<]*+</(?P=code)>"
    r"""|<(?P<name>\w++)(?=[^<>]*?\stranslate=["']?no\b)[^<>]*+>[^<]*+</(?P=name)>"""
    r"|<!--[^<>]*+>"
)
_OPTIONS = r"(?m:^) *+--?[A-Za-z?]\S*+(?: \S++){0,4}+ {2,}+"  # their column in a --help text
_CONTROL = r"\x00-\x08\x0b\x0c\x0e-\x1f\x7f\ud800-\udfff"
_BLOCK = re.compile(r"(?i)</?(?:br|p|div|[uod]l|li|d[dt]|h[1-6r]|t[dhr]|table|blockquote)[\s/>]")
_WRAPPED = re.compile(r"(?<=[\w,]) ?\r?\n *+(?=[a-zà-ÿа-я])")
_FULL_WIDTH = 0xFEE0  # from a character of ASCII to its look-alike


class Boundary(Mark):
    """No sentence runs across it: a `<br>`, a block's tag, the bar between two forms."""

    __slots__ = ()


class Wrap(Anchor):
    """A line break in mid-sentence."""

    __slots__ = ()


class Tokens:
    def __init__(self, syntax: Syntax) -> None:
        self.syntax = syntax
        self._unescaped = {escape: character for character, escape in syntax.escapes.items()}
        escape = "|".join(map(re.escape, self._unescaped)) or NEVER
        self.placeholders = re.compile(f"{escape}|(?P<placeholder>{syntax.placeholder})")
        self._markup = re.compile(f"{escape}|(?P<markup>{syntax.placeholder}|{TAG})")
        self._any = re.compile(
            f"(?P<escape>{escape})|(?P<kept>{syntax.placeholder}|{_CODE})|(?P<tag>{TAG})"
            f"|(?P<entity>{ENTITY})|(?P<separator>{syntax.separator}|{_OPTIONS})"
            f"|(?P<stray>[{re.escape(syntax.reserved)}{_CONTROL}]|{_TAG_START})"
        )

    def read(self, text: str) -> Iterator[Inline]:
        tokens = list(self._any.finditer(text))
        closed = {Tag(token[0]).name for token in tokens if token[0].startswith("</")}
        done = 0
        for start, end, token in _with_protected(text, tokens):
            yield from _with_wraps(text[done:start])
            yield self._inline(token, closed) if token else Kept(text[start:end])
            done = end
        yield from _with_wraps(text[done:])

    def escaped(self, text: str) -> str:
        """A character that has no escape is written as its full-width look-alike."""
        escapes = self.syntax.escapes
        table = {ord(each): _look_alike(each) for each in self.syntax.reserved}
        text = text.translate(table | {ord(each): escapes[each] for each in escapes})
        text = re.sub(_TAG_START, "＜", text)
        return self._markup.sub(_disarmed, text)

    def markup_in(self, message: str) -> Counter[str]:
        return Counter(found[0] for found in self._markup.finditer(message) if found["markup"])

    def _inline(self, token: re.Match[str], closed: set[str]) -> Inline:
        source = token[0]
        if token["escape"]:
            return self._unescaped[source]
        if token["separator"] or (token["tag"] and _BLOCK.match(source)):
            return Boundary(source)
        if token["tag"] and Tag(source).name in closed and not source.endswith("/>"):
            return Tag(source)
        if token["entity"]:
            character = html.unescape(source)
            if character.isalpha() or character in "'’":
                return character
        return Kept(source)


def _with_protected(
    text: str, tokens: list[re.Match[str]]
) -> Iterator[tuple[int, int, re.Match[str] | None]]:
    """The tokens and the protected spans. An address with a placeholder in it is one span."""
    masked = list(text)
    for token in tokens:
        if not token["stray"]:
            is_word = not token[0].startswith("<") and not token["separator"]
            masked[token.start() : token.end()] = ("X" if is_word else "\n") * len(token[0])
    spans: list[tuple[int, int, re.Match[str] | None]] = [
        *((start, end, None) for start, end in protected_spans("".join(masked))),
        *((token.start(), token.end(), token) for token in tokens),
    ]
    spans.sort(key=lambda span: span[0])
    joined = spans[:1]
    for start, end, match in spans[1:]:
        last_start, last_end, _ = joined[-1]
        if start < last_end:
            joined[-1] = (last_start, max(end, last_end), None)
        else:
            joined.append((start, end, match))
    return iter(joined)


def _with_wraps(text: str) -> Iterator[Inline]:
    done = 0
    for wrap in _WRAPPED.finditer(text):
        line = text[done : wrap.start()].rpartition("\n")[2]
        is_listed = len(line.split()) < 3
        yield text[done : wrap.start()]
        if is_listed:
            yield wrap[0]
        else:
            yield " "
            yield Wrap(wrap[0])
        done = wrap.end()
    yield text[done:]


def _disarmed(found: re.Match[str]) -> str:
    if not found["markup"]:
        return found[0]
    return re.sub(r"[%$@{<~#\[]|^:", lambda sign: _look_alike(sign[0]), found[0])


def _look_alike(character: str) -> str:
    return chr(ord(character) + _FULL_WIDTH)
