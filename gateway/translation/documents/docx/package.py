"""The parts of a Word package that hold prose, parsed within limits and with no entities."""

import codecs
import posixpath
import re
from collections.abc import Iterable, Iterator
from urllib.parse import unquote

from lxml import etree

from gateway.errors import quoted
from gateway.translation.documents.docx.archive import Archive
from gateway.translation.documents.docx.names import Element, word_name
from gateway.translation.documents.segments import DocumentError, has_letters

MAX_XML_MB = 50
MAX_NODES = 1_000_000  # tags and attributes
MAX_DEPTH = 256  # libxml2's own

_STORIES = ("header", "footer", "footnotes", "endnotes", "comments")
_PROSE_PROPERTIES = ("{*}title", "{*}subject")
_OTHER_FORMATS = {
    "workbook": "an Excel workbook (.xlsx)",
    "presentation": "a PowerPoint presentation (.pptx)",
}
# By the last word of a relationship's type.
_UNTRANSLATED = {
    "chart": "Charts are not translated.",
    "chartEx": "Charts are not translated.",
    "diagramData": "SmartArt is not translated.",
    "oleObject": "Embedded files are not translated.",
    "package": "Embedded files are not translated.",
    "aFChunk": "Imported content (altChunk) is not translated.",
    "subDocument": "Subdocuments are not translated.",
    "control": "ActiveX controls are not translated.",
    "origin": "The document's digital signature is not valid for its translation.",
}
_DOCTYPE = re.compile(rb"(?:[^<]++|<\?.*?\?>|<!--.*?-->)*+<!DOCTYPE", re.DOTALL)


class Package:
    def __init__(self, source: bytes) -> None:
        self._archive = Archive(source)
        self._bytes_left = MAX_XML_MB * 2**20
        self._nodes_left = MAX_NODES
        self.warnings: list[str] = []
        self.styles: Element | None = None
        self._check_doctypes()
        parts = self._related("")
        main = self._main_part(parts)
        self.document = self._parse(main)
        _check_is_word(self.document)
        self.stories = {main: self.document}
        for kind, name in self._related(main):
            if kind == "styles":
                self.styles = self._parse(name)
            elif kind == "glossaryDocument" and _has_letters(self._parse(name), "{*}t"):
                self.warnings.append(
                    "Building blocks, such as the prompts of empty content controls, are not"
                    " translated."
                )
            elif kind in _STORIES and name not in self.stories:
                self.stories[name] = self._parse(name)
                self._related(name)
        for kind, name in parts:
            if kind == "core-properties" and _has_letters(self._parse(name), *_PROSE_PROPERTIES):
                self.warnings.append(
                    "The title and subject in the document's properties are not translated."
                )

    def saved(self, changed: Iterable[str]) -> bytes:
        contents = {
            name: etree.tostring(
                self.stories[name].getroottree(),
                encoding="UTF-8",
                xml_declaration=True,
                standalone=True,
            )
            for name in changed
        }
        return self._archive.with_replaced(contents)

    def _main_part(self, parts: Iterable[tuple[str, str]]) -> str:
        for kind, name in parts:
            if kind == "officeDocument":
                return name
        if "mimetype" in self._archive.sizes and "content.xml" in self._archive.sizes:
            raise DocumentError("This is an OpenDocument file, such as an .odt. Save it as .docx.")
        raise DocumentError("This is a zip archive with no Word document in it.")

    def _related(self, part: str) -> list[tuple[str, str]]:
        """The kind and name of each part that it refers to. It warns of the untranslated ones."""
        related = list(self._relationships(part))
        self.warnings += [_UNTRANSLATED[kind] for kind, _ in related if kind in _UNTRANSLATED]
        return [(kind, name) for kind, name in related if name in self._archive.sizes]

    def _relationships(self, part: str) -> Iterator[tuple[str, str]]:
        folder, file_name = posixpath.split(part)
        listing = posixpath.join(folder, "_rels", f"{file_name}.rels")
        if listing not in self._archive.sizes:
            return
        for relationship in self._parse(listing).iterchildren("{*}Relationship"):
            target = relationship.get("Target", "").replace("\\", "/")
            name = posixpath.normpath(posixpath.join("/", folder, target)).lstrip("/").lower()
            if name not in self._archive.sizes:
                name = unquote(name).lower()
            yield relationship.get("Type", "").rpartition("/")[2], name

    def _check_doctypes(self) -> None:
        """Also in the parts that are only copied, so that none is passed on."""
        for name in self._archive.sizes:
            if name.endswith((".xml", ".rels")):
                _refuse_doctype(name, _in_utf8(self._archive.read(name, 4096)))

    def _parse(self, name: str) -> Element:
        self._bytes_left -= self._archive.sizes[name]
        if self._bytes_left < 0:
            raise DocumentError(f"The .docx has over {MAX_XML_MB} MB of XML, which is the limit.")
        content = _in_utf8(self._archive.read(name))
        _refuse_doctype(name, content)
        self._nodes_left -= content.count(b"<") - content.count(b"</") + content.count(b"=")
        if self._nodes_left < 0:
            problem = f"The .docx has over {MAX_NODES} XML tags and attributes, which is the limit."
            raise DocumentError(problem)
        # With the encoding fixed, a declaration cannot hide a DOCTYPE from the check above.
        parser = etree.XMLParser(encoding="utf-8", resolve_entities=False, no_network=True)
        try:
            return etree.fromstring(content, parser)
        except etree.XMLSyntaxError as error:
            problem = f"is not well-formed XML (line {error.lineno}, column {error.position[1]})"
            if "depth" in error.msg:
                problem = f"nests over {MAX_DEPTH} elements deep, which is the limit"
            raise DocumentError(f"In the .docx, {quoted(name)} {problem}.") from error


def _has_letters(root: Element, *tags: str) -> bool:
    return any(has_letters(element.text or "") for element in root.iter(*tags))


def _in_utf8(content: bytes) -> bytes:
    """A package's XML is in UTF-8 or UTF-16."""
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return content.decode("utf-16", "replace").encode()
    return content


def _refuse_doctype(name: str, content: bytes) -> None:
    if _DOCTYPE.match(content):
        raise DocumentError(f"In the .docx, {quoted(name)} has a DOCTYPE, which is not allowed.")


def _check_is_word(root: Element) -> None:
    if word_name(root) != "document":
        found = _OTHER_FORMATS.get(etree.QName(root).localname, "another kind of Office file")
        raise DocumentError(f"This is {found}, and not a Word document.")
