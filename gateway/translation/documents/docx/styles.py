"""What a run's properties mean for translation: whether it looks like its neighbour, or is code."""

import re
from dataclasses import dataclass

from gateway.translation.documents.docx.names import (
    Element,
    beside,
    child,
    local_name,
    value,
    word_name,
)

# The names that Word, LibreOffice and pandoc give their styles for code, and their usual copies.
_CODE_STYLE = re.compile(
    r"(?<!zip )(?<!postal )\bcode\b(?! of)|verbatim|preformatted|source ?(?:text|code)"
    r"|(?:inline|html)code|codeblock|teletype|^macro|html (?:keyboard|sample|typewriter|variable)",
    re.IGNORECASE,
)
_MONOSPACE = re.compile(r"courier|consol|menlo|monaco|\bmono\b|\bcode\b", re.IGNORECASE)
_SYMBOL_FONT = re.compile(r"symbol$|w[ie][nb]g?dings", re.IGNORECASE)
# Word sets these while one types, and they change nothing that is printed.
_UNSEEN = ("lang", "noProof", "webHidden")
_SEEN_ON_SPACES = ("u", "strike", "dstrike", "highlight", "shd", "bdr", "vanish", "rPrChange")
_MAX_ANCESTORS = 16

Property = tuple[str, tuple[tuple[str, str], ...]]


@dataclass(frozen=True, slots=True)
class Look:
    """Runs that look the same have equal ones."""

    properties: frozenset[Property] = frozenset()
    is_code: bool = False
    is_monospace: bool = False

    @property
    def shows_on_spaces(self) -> bool:
        return any(name in _SEEN_ON_SPACES for name, _ in self.properties)


class Styles:
    def __init__(self, root: Element | None, document: Element) -> None:
        styles = {} if root is None else {value(s, "styleId"): s for s in root if word_name(s)}
        names = {key: value(child(style, "name")) for key, style in styles.items()}
        parents = {key: value(child(style, "basedOn")) for key, style in styles.items()}
        named_code = {key for key, name in names.items() if _CODE_STYLE.search(name)}
        self._code = named_code
        for _ in range(_MAX_ANCESTORS):
            self._code = named_code | {key for key in styles if parents[key] in self._code}
        # LibreOffice sets the whole of a text file in its style for code.
        used = set(map(_style_of, document.iter(beside(document, "p"))))
        if len(used) == 1:
            self._code -= {key for key in used if names.get(key) == "Preformatted Text"}

    def is_code(self, paragraph: Element) -> bool:
        return _style_of(paragraph) in self._code

    def look(self, run: Element) -> Look:
        properties = child(run, "rPr")
        if properties is None:
            return Look()
        font = value(child(properties, "rFonts"), "ascii")
        is_monospace = _MONOSPACE.search(font) is not None
        # noProof alone says little: Word puts it on tables of contents, and on whole documents.
        no_proof = child(properties, "noProof")
        is_unproofed = no_proof is not None and value(no_proof) not in ("0", "false", "off")
        is_code = (
            value(child(properties, "rStyle")) in self._code
            or _SYMBOL_FONT.match(font) is not None
            or (is_monospace and is_unproofed)
        )
        described = (_described(each) for each in properties.iterdescendants("*"))
        seen = frozenset(each for each in described if _is_seen(each))
        return Look(seen, is_code, is_monospace)


def _style_of(paragraph: Element) -> str:
    return value(child(child(paragraph, "pPr"), "pStyle"))


def _described(element: Element) -> Property:
    attributes = ((key.rpartition("}")[2], text) for key, text in element.items())
    # `<w:b/>` and `<w:b w:val="true"/>` say the same, and a font's hint is a note on typing.
    stated = (
        (key, text)
        for key, text in attributes
        if key != "hint" and (key, text) not in (("val", "true"), ("val", "on"), ("val", "1"))
    )
    return local_name(element), tuple(sorted(stated))


def _is_seen(described: Property) -> bool:
    return described[0] not in _UNSEEN and described != ("rFonts", ())
