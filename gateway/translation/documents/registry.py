"""The formats, and which of them a document has."""

import re
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from pathlib import PurePath

from gateway.errors import RequestError, quoted
from gateway.translation.documents.segments import Document, DocumentError

LONGEST_FILE_NAME = 255


@dataclass(frozen=True)
class Format:
    name: str
    module: str  # in this package; it has `read(source, target) -> Document`
    suffixes: tuple[str, ...] = ()
    aliases: tuple[str, ...] = ()
    signature: str | None = None  # a start that no plain text has
    is_binary: bool = False

    def starts(self, text: str) -> bool:
        return bool(self.signature and re.match(rf"[\s\ufeff]*+{self.signature}", text))

    def read(self, source: str | bytes, target: str) -> Document:
        """`target` is the code of the language that it will be written in."""
        reader = import_module(f"{__package__}.{self.module}")
        document: Document = reader.read(source, target)
        return document


TEXT = Format("text", "text", (".txt", ".text", ""), ("txt", "plain"))
FORMATS = (
    TEXT,
    Format("lines", "lines"),
    Format("markdown", "markdown", (".md", ".markdown"), ("md",)),
    Format("html", "html", (".html", ".htm", ".xhtml"), signature=r"(?i:<!doctype html|<html\b)"),
    Format("srt", "subtitles.srt", (".srt",), signature=r"\d++\s++[\d:,.]++ *+-->"),
    Format("vtt", "subtitles.vtt", (".vtt",), ("webvtt",), signature=r"WEBVTT\s"),
    Format(
        "po",
        "gettext",
        (".po", ".pot"),
        ("gettext", "pot"),
        signature=r'(?:#.*+\s++)*+msg(?:id|ctxt) "',
    ),
    Format("json", "json_locale", (".json", ".arb"), signature=r'\{\s*+"'),
    Format("docx", "docx", (".docx",), is_binary=True),
)
SUFFIXES = [suffix for each in FORMATS for suffix in each.suffixes if suffix]


def format_named(name: str, param: str) -> Format:
    for each in FORMATS:
        if name.lower() in (each.name, *each.aliases):
            return each
    offered = ", ".join(each.name for each in FORMATS)
    problem = f"{quoted(name)} is not a format that can be translated"
    raise RequestError(f"{param}: {problem}. These are: {offered}.", param)


def format_of_file(file_name: str, param: str) -> Format:
    suffix = PurePath(file_name[-LONGEST_FILE_NAME:]).suffix.lower()
    for each in FORMATS:
        if suffix in each.suffixes:
            return each
    problem = f"{quoted(suffix)} files cannot be translated"
    raise RequestError(f"{param}: {problem}. These can: {', '.join(SUFFIXES)}.", param)


def read_document(
    source: str | bytes, named: Format | None, target: str
) -> tuple[Document, Format]:
    """With no format named it is plain text, unless it starts and reads as another format."""
    if named:
        return named.read(source, target), named
    assert isinstance(source, str)
    for each in FORMATS:
        if each.starts(source):
            with suppress(DocumentError):
                return each.read(source, target), each
    return TEXT.read(source, target), TEXT
