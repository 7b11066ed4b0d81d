"""Finds the blocks that hold prose, and where their content is in the file."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from markdown_it.token import Token
from rich.cells import cell_len

from gateway.translation.documents.markdown.excerpts import Excerpt, Span
from gateway.translation.documents.markdown.inline_rules import ATTRIBUTES
from gateway.translation.documents.markdown.parser import DEEPEST, Parser
from gateway.translation.documents.segments import has_letters

Kind = Literal["paragraph", "heading", "setext", "cell", "label", "html", "definition"]

_LINE = re.compile(r"([^\r\n]*)(?:\r\n?|\n|\Z)")
_BLANK = " \t"
_CHECKBOX = re.compile(r"\[[ xX]\]\s+")
_HEADING_ID = re.compile(rf"(?<![\s)\]])\s*+{ATTRIBUTES}\Z|(?<=[)\]])\s++{ATTRIBUTES}\Z")
_CONTAINERS = (
    "blockquote_open",
    "list_item_open",
    "dd_open",
    "footnote_reference_open",
    "directive",
)


@dataclass(frozen=True, slots=True)
class Block:
    kind: Kind
    excerpt: Excerpt
    has_id: bool = False  # a heading that names its own anchor


def blocks(file: str, start: int, parser: Parser, warnings: list[str]) -> Iterator[Block]:
    lines = [line.span(1) for line in _LINE.finditer(file, start)]
    # markdown-it would trim these characters, and so lose count of lines and columns.
    text = re.sub("[\0\f\v]", "\ufffd", "\n".join(file[first:last] for first, last in lines))
    tokens = parser.read_blocks(text)
    if any(token.level >= DEEPEST - 1 and token.type in _CONTAINERS for token in tokens):
        warnings.append(
            f"Lists or quotes are nested over {DEEPEST // 2} deep, so the text in them, "
            "and after them in the same block, is not translated."
        )
    cell_start = 0
    after_labels = _after_footnote_labels(file, lines, tokens)
    for index, token in enumerate(tokens):
        if not token.map:
            continue
        first_line, end_line = token.map
        end_line = max(end_line, first_line + 1)  # a defined term's range is empty
        own_lines = lines[first_line:end_line] if _is_leaf(token) else []
        if token.type == "tr_open":
            cell_start, _ = after_labels[first_line]
        elif token.type == "definition" and token.meta["title"] and token.meta["url"].strip("#"):
            yield Block("definition", Excerpt(file, own_lines[-1:]))
        elif token.type == "html_block":
            yield Block("html", _html(file, own_lines, token.content))
        elif not own_lines or not has_letters(token.content):
            continue
        elif token.type == "directive":
            end = _trimmed_end(file, own_lines[0]) - len(token.markup)
            yield Block("label", Excerpt(file, [(end - len(token.content), end)]))
        elif tokens[index - 1].tag in ("th", "td"):
            span = _find(file, (cell_start, own_lines[0][1]), token.content.replace("|", r"\|"))
            cell_start = span[1]
            yield Block("cell", Excerpt(file, [span]))
        elif tokens[index - 1].type == "dt_open":
            span = _find(file, after_labels[first_line], token.content)
            yield Block("paragraph", Excerpt(file, [span]))
        elif tokens[index - 1].type == "heading_open" and tokens[index - 1].markup[0] == "#":
            span = _find(file, after_labels[first_line], token.content)
            yield _heading("heading", Excerpt(file, [span]))
        elif tokens[index - 1].type == "heading_open":
            yield _heading("setext", _paragraph(file, own_lines, token.content))
        else:
            excerpt = _paragraph(file, own_lines, token.content)
            in_item = index > 1 and tokens[index - 2].type == "list_item_open"
            yield Block("paragraph", _without_checkbox(excerpt) if in_item else excerpt)


def _is_leaf(token: Token) -> bool:
    return token.type in ("inline", "html_block", "directive", "definition")


def _trimmed_end(file: str, line: Span) -> int:
    return line[0] + len(file[line[0] : line[1]].rstrip(_BLANK))


def _after_footnote_labels(file: str, lines: list[Span], tokens: list[Token]) -> list[Span]:
    """A footnote's label is the only prefix of a line that has letters."""
    result = list(lines)
    for token in tokens:
        if token.type == "footnote_reference_open" and token.map:
            start, end = result[token.map[0]]
            result[token.map[0]] = (file.index("]:", start, end) + len("]:"), end)
    return result


def _find(file: str, line: Span, content: str) -> Span:
    """Content that has a letter, in a line where no letter comes before it."""
    if "\ufffd" not in content:
        start = file.index(content, *line)
        return start, start + len(content)
    pattern = re.escape(content).replace("\ufffd", "[\0\f\v\ufffd]")
    match = re.compile(pattern).search(file, *line)
    assert match
    return match.span()


def _paragraph(file: str, lines: list[Span], content: str) -> Excerpt:
    """Each line of the content is the end of a line of the file."""
    ends = [end for _, end in lines[:-1]] + [_trimmed_end(file, lines[-1])]
    texts = [text.lstrip(_BLANK) for text in content.split("\n")]
    spans = [(end - len(text), end) for end, text in zip(ends, texts, strict=True)]
    return Excerpt(file, spans, cell_len(file[lines[0][0] : spans[0][0]].expandtabs(4)))


def _without_checkbox(excerpt: Excerpt) -> Excerpt:
    checkbox = _CHECKBOX.match(excerpt.text)
    if not checkbox:
        return excerpt
    lines = excerpt.part(checkbox.end(), len(excerpt.text)).lines
    return Excerpt(excerpt.file, lines, excerpt.indent + checkbox.end())


def _heading(kind: Kind, excerpt: Excerpt) -> Block:
    if anchor := _HEADING_ID.search(excerpt.text):
        return Block(kind, excerpt.part(0, anchor.start()), has_id="#" in anchor[0])
    return Block(kind, excerpt)


def _html(file: str, lines: list[Span], content: str) -> Excerpt:
    spans = []
    for (start, end), text in zip(lines, content.split("\n"), strict=False):
        # A tab that reaches past the container's indent has become spaces.
        is_literal = file.endswith(text, start, end)
        spans.append((end - len(text if is_literal else text.lstrip(" ")), end))
    return Excerpt(file, spans)
