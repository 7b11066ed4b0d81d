"""From the parser's tokens to nodes. Only links to the web or to mail are kept, and no picture."""

import re
from collections.abc import Callable, Sequence
from typing import TypedDict

from markdown_it.token import Token
from markdown_it.tree import SyntaxTreeNode

from gateway.web.markdown.node import Element, Node, element
from gateway.web.markdown.parser import MAX_NESTING

SAFE_LINK = re.compile(r"https?://|mailto:", re.IGNORECASE)
LINE_BREAK_TAG = re.compile(r"<br ?/?>", re.IGNORECASE)
LOWEST_HEADING = 6
WIDE_NUMBER = 100

Highlight = Callable[[str, str], list[Node]]


class Block(TypedDict):
    line: int  # where it starts, so that a stream need not send its earlier blocks again
    node: Node


def plain_blocks(text: str) -> list[Block]:
    return [{"line": 0, "node": element("p", [text], {"class": "plain"})}]


class TreeBuilder:
    def __init__(self, text: str, highlight: Highlight) -> None:
        self._text = text
        self._lines = re.split(r"\r\n?|\n", text)
        self._highlight = highlight

    def blocks(self, tokens: Sequence[Token]) -> list[Block]:
        if any(token.level >= MAX_NESTING - 1 for token in tokens):
            return plain_blocks(self._text)
        return [
            {"line": block.map[0] if block.map else 0, "node": node}
            for block in SyntaxTreeNode(tokens).children
            for node in self._nodes(block)
        ]

    def _children(self, parent: SyntaxTreeNode) -> list[Node]:
        return [node for child in parent.children for node in self._nodes(child)]

    def _nodes(self, source: SyntaxTreeNode) -> list[Node]:
        match source.type:
            case "text" | "text_special":
                return _text_nodes(source)
            case "softbreak" | "hardbreak":
                return [element("br", [])]
            case "inline":
                return self._children(source)
            case "paragraph" if source.hidden:  # in a tight list
                return self._children(source)
            case "code_inline" | "formula":
                return [element(source.tag, [source.content])]
            case "ordered_list":
                return [self._numbered(source)]
            case "fence" | "code_block":
                return [self._code(source)]
            case "link":
                return _link(str(source.attrs["href"]), self._children(source))
            case "image":
                return _link(str(source.attrs["src"]), self._children(source))
            case "definition":
                lines = self._lines[slice(*source.map or (0, 0))]
                return [element("p", ["\n".join(lines)], {"class": "plain quiet"})]
            case "heading":
                level = min(int(source.tag[1]) + 1, LOWEST_HEADING)  # h1 is the page's own
                return [element(f"h{level}", self._children(source))]
            case _:
                return [element(source.tag, self._children(source), _attributes(source))]

    def _code(self, source: SyntaxTreeNode) -> Element:
        language = next(iter(source.info.split()), "")
        code = element("code", self._highlight(source.content, language))
        return element("pre", [code], {"data-language": source.info.strip()})

    def _numbered(self, source: SyntaxTreeNode) -> Element:
        """Items keep their numbers, as in a countdown, unless all have the same."""
        numbers = [int(item.info) for item in source.children]
        if len(set(numbers)) == 1:
            numbers = [numbers[0] + index for index in range(len(numbers))]
        items: list[Node] = [
            element("li", self._children(item), {"value": str(number)})
            for item, number in zip(source.children, numbers, strict=True)
        ]
        return element("ol", items, {"class": "wide"} if max(numbers) >= WIDE_NUMBER else {})


def _text_nodes(source: SyntaxTreeNode) -> list[Node]:
    """A table's cell has no other way to break a line than `<br>`."""
    if not _is_in_cell(source):
        return [source.content]
    first, *others = LINE_BREAK_TAG.split(source.content)
    nodes: list[Node] = [first]
    for line in others:
        nodes += [element("br", []), line]
    return nodes


def _is_in_cell(source: SyntaxTreeNode) -> bool:
    parent = source.parent
    return parent is not None and (parent.type in ("td", "th") or _is_in_cell(parent))


def _link(address: str, label: list[Node]) -> list[Node]:
    if SAFE_LINK.match(address):
        return [element("a", label or [address], {"href": address})]
    if not address:
        return label
    return [*label, f" ({address})"]


def _attributes(source: SyntaxTreeNode) -> dict[str, str]:
    if "style" in source.attrs:
        return {"class": str(source.attrs["style"]).removeprefix("text-align:")}
    return {}
