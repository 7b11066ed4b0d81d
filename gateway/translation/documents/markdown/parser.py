"""markdown-it, set up to say where everything stands in the source."""

import re
from dataclasses import dataclass, replace
from typing import Any

from markdown_it import MarkdownIt, rules_inline
from markdown_it.token import Token
from mdit_py_plugins.deflist import deflist_plugin
from mdit_py_plugins.footnote.index import footnote_def

from gateway.translation.documents.markdown import block_rules, inline_rules
from gateway.translation.documents.markdown.elements import KeptElements
from gateway.translation.documents.segments import Inline, Mark, merged

DEEPEST = 60  # levels of nesting; a list takes two

_INTERRUPTS = ["paragraph", "reference", "blockquote", "list"]
_TEMPLATE_TARGET = re.compile(rf"(?<=\]\()(?:[^\s(){{]*+(?:{inline_rules.TEMPLATE_TAG}))++")
_TAKES_ATTRIBUTES = ("link_close", "image", "code_inline")


@dataclass(frozen=True, eq=False, slots=True)
class Piece(Mark):
    """Whatever is not plain text. Its source has no container's prefix after a line end."""

    kind: str  # markdown-it's token type
    start: int = 0
    text: str = ""  # what an escape or an entity stands for, or an image's description
    has_title: bool = False

    @property
    def end(self) -> int:
        return self.start + len(self.source)


class Parser:
    """For one document, whose link definitions it holds."""

    def __init__(self) -> None:
        options = {"inline_definitions": True, "strikethrough_single_tilde": True}
        self._markdown = MarkdownIt("commonmark", options).enable(["table", "strikethrough"])
        self._markdown.validateLink = lambda url: True  # type: ignore[method-assign]
        self._env: dict[str, Any] = {"references": {}}

        self._markdown.use(deflist_plugin)
        block = self._markdown.block.ruler
        block.before("reference", "footnote", footnote_def, {"alt": ["paragraph", "reference"]})
        for rule in (block_rules.verbatim, block_rules.admonition, block_rules.directive):
            block.before("html_block", rule.__name__, rule, {"alt": _INTERRUPTS})

        inline = self._markdown.inline
        with_end = inline_rules.with_end
        stops = f"{inline.terminator_re.pattern}|{inline_rules.URL_START}"
        inline.terminator_re = re.compile(stops)
        for name in ("newline", "escape", "link", "image", "autolink", "html_inline", "entity"):
            inline.ruler.at(name, with_end(getattr(rules_inline, name)))
        inline.ruler.at("backticks", with_end(rules_inline.backtick))
        inline.ruler.before("escape", "extension", with_end(inline_rules.extension))
        inline.ruler.before("link", "too_deep", inline_rules.brackets_too_deep)
        inline.ruler.after("link", "outside", with_end(inline_rules.outside_reference))
        inline.ruler.before("html_inline", "element", with_end(inline_rules.kept_element))

    def read_blocks(self, text: str) -> list[Token]:
        """Of the document itself. `text` has only LF line ends."""
        return self._block_tokens(text, self._env)

    def blocks(self, text: str) -> list[Token]:
        """Of a text whose definitions are not the document's."""
        return self._block_tokens(text, {})

    def inlines(self, text: str) -> list[Inline]:
        """Text and pieces, whose sources join to `text`."""
        result: list[Inline] = []
        start = 0
        titled = []
        for token in self._inline_tokens(text):
            if token.type == "link_open":
                titled.append("title" in token.attrs)
            has_title = titled.pop() if token.type == "link_close" else "title" in token.attrs
            length = 1 if token.type == "link_open" else len(token.content or token.markup)
            end = start + length if token.type == "text" else token.meta.get("end", start + length)
            source = text[start:end]
            last = result[-1] if result else None
            if token.type == "text":
                result += [source] if source else []
            elif token.type == "attributes" and _takes_attributes(last):
                assert isinstance(last, Piece)
                result[-1] = replace(last, source=last.source + source)
            else:
                result.append(Piece(source, token.type, start, token.content, has_title))
            start = end
        return merged(result)

    def _block_tokens(self, text: str, env: dict[str, Any]) -> list[Token]:
        self._markdown.options["maxNesting"] = DEEPEST
        return self._markdown.block.parse(text, self._markdown, env, []) or []

    def _inline_tokens(self, text: str) -> list[Token]:
        self._markdown.options["maxNesting"] = inline_rules.DEEPEST_BRACKETS
        # A link's target may be a template tag, whose spaces are gone when Markdown sees it.
        masked = _TEMPLATE_TARGET.sub(lambda tag: re.sub(r"[ <>()\"']", "x", tag[0]), text)
        state = inline_rules.State(masked, self._markdown, self._env, [])
        state.kept_elements = KeptElements(masked)
        self._markdown.inline.tokenize(state)
        for rule in self._markdown.inline.ruler2.getRules(""):
            rule(state)
        tokens: list[Token] = []
        for token in state.tokens:
            if token.type == "link_close" and token.markup == "autolink":
                tokens[-2:] = [Token("autolink", "", 0, meta=token.meta)]
            else:
                tokens.append(token)
        return tokens


def _takes_attributes(inline: Inline | None) -> bool:
    if not isinstance(inline, Piece):
        return False
    return inline.kind in _TAKES_ATTRIBUTES and not inline.source.endswith("}")
