"""Follows which elements are open, as a browser does, to learn which text and values are prose."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from gateway.translation.documents.html import elements
from gateway.translation.documents.html.tokens import Kind, Token, Value, never_closed


@dataclass(frozen=True, slots=True)
class _Element:
    tag: Token
    own_translate: bool | None  # what its attributes say
    translate: bool  # the same, or else its parent's
    holds_code: bool
    # The index of the innermost block around its content, which may be its own.
    block: int
    # The innermost formatting element, up to this one, that hides its content: its index.
    hiding_format: int

    @property
    def is_hidden(self) -> bool:
        return self.holds_code or not self.translate


def annotate(source: str, tokens: Iterable[Token], warnings: list[str]) -> None:
    """Fills in each token's `is_hidden`, `partner` and `prose_values`."""
    tree = _OpenElements(source, warnings)
    for token in tokens:
        if token.kind is Kind.START:
            tree.start(token)
        elif token.kind is Kind.END:
            tree.end(token)
        else:
            token.is_hidden = tree.current.is_hidden
    tree.report_unclosed()


class _OpenElements:
    """No step searches the stack, so deep nesting takes linear time."""

    def __init__(self, source: str, warnings: list[str]) -> None:
        self._source = source
        self._warnings = warnings
        self._stack = [_Element(Token(Kind.START, 0, 0), None, True, False, 0, 0)]
        self._indexes: defaultdict[str, list[int]] = defaultdict(list)

    @property
    def current(self) -> _Element:
        return self._stack[-1]

    def start(self, tag: Token) -> None:
        if tag.name in elements.IMPLIED_ENDS:
            self._close_implied(*elements.IMPLIED_ENDS[tag.name], tag)
        if tag.name in elements.ENDS_PARAGRAPH:
            self._close_implied(["p"], elements.SCOPES | {"button"}, tag)
        in_code = self.current.holds_code
        self._push(tag, self._translate_attribute(tag))
        tag.is_hidden = self.current.is_hidden
        if self.current.translate and not in_code:
            tag.prose_values = tuple(self._prose_values(tag))
        if self.current.translate and tag.name == "text" and self._innermost(["svg"]):
            self._warnings.append("Text in SVG drawings is not translated.")
        if tag.is_empty:
            self._pop()

    def end(self, tag: Token) -> None:
        tag.is_hidden = self.current.is_hidden
        index = self._innermost(elements.HEADINGS if tag.name in elements.HEADINGS else [tag.name])
        scopes = ("table", "template") if tag.name in elements.TABLE_PARTS else elements.SCOPES
        if not index or (index < self._innermost(scopes) and tag.name != "template"):
            return
        element = self._stack[index]
        crosses_block = tag.name not in elements.BLOCKS and index < self.current.block
        if crosses_block and element.hiding_format != index and tag.name not in elements.FOREIGN:
            return
        if element is self.current:
            tag.partner = element.tag
            element.tag.partner = tag
        self._close(index, tag)

    def report_unclosed(self) -> None:
        for element in self._stack:
            tag = element.tag
            if tag.name in elements.NO_PROSE or element.hiding_format:
                self._warnings.append(never_closed(f"<{tag.name}>", self._source, tag.start))
                return

    def _close_implied(self, names: Iterable[str], scopes: Iterable[str], tag: Token) -> None:
        while (index := self._innermost(names)) > self._innermost(scopes):
            self._close(index, tag)

    def _close(self, index: int, cause: Token) -> None:
        unclosed_index = self.current.hiding_format
        unclosed = self._stack[unclosed_index]
        while len(self._stack) > index:
            self._pop()
        # What follows an unclosed `<code>` is still code, to the end of its cell.
        if unclosed_index > index and cause.name not in elements.TABLE_PARTS:
            self._push(unclosed.tag, unclosed.own_translate)

    def _push(self, tag: Token, own_translate: bool | None) -> None:
        parent = self.current
        index = len(self._stack)
        is_code = tag.name in elements.NO_PROSE
        is_hiding_format = tag.name in elements.FORMATTING and (is_code or own_translate is False)
        element = _Element(
            tag,
            own_translate,
            translate=parent.translate if own_translate is None else own_translate,
            holds_code=parent.holds_code or is_code,
            block=index if tag.name in elements.BLOCKS else parent.block,
            hiding_format=index if is_hiding_format else parent.hiding_format,
        )
        self._stack.append(element)
        self._indexes[tag.name].append(index)

    def _pop(self) -> None:
        self._indexes[self._stack.pop().tag.name].pop()

    def _innermost(self, names: Iterable[str]) -> int:
        """Its index, or 0 (the root) if none is open."""
        return max((found[-1] for name in names if (found := self._indexes.get(name))), default=0)

    def _translate_attribute(self, tag: Token) -> bool | None:
        if "translate" in tag.attributes:
            stated = self._text(tag, "translate")
            if stated in ("yes", "", "no"):
                return stated != "no"
        return False if "notranslate" in self._text(tag, "class").split() else None

    def _prose_values(self, tag: Token) -> Iterator[Value]:
        names = {elements.OWN_PROSE_ATTRIBUTE.get(tag.name)}
        meta_names = (self._text(tag, "name"), self._text(tag, "property"))
        if tag.name == "meta" and not elements.PROSE_META.isdisjoint(meta_names):
            names.add("content")
        input_type = self._text(tag, "type") if tag.name == "input" else ""
        if input_type == "submit" and "name" in tag.attributes:
            self._warnings.append(
                "A submit button that has a name is not translated, since forms send its value."
            )
        elif input_type in elements.BUTTON_TYPES:
            names.add("value")
        if "srcdoc" in tag.attributes:
            self._warnings.append("The page in an iframe's srcdoc is not translated.")
        for name, value in tag.attributes.items():
            if name in elements.PROSE_ATTRIBUTES or name in names:
                yield value

    def _text(self, tag: Token, attribute: str) -> str:
        value = tag.attributes.get(attribute)
        return self._source[value.start : value.end].strip().lower() if value else ""
