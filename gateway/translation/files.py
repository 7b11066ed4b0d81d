"""A file's bytes as a document to translate, and its translation as bytes again.

A translation keeps its source's Unicode encoding and byte order mark. Any other encoding may
lack its characters, so it becomes UTF-8, and so does the charset that the file declares.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from gateway.errors import RequestError
from gateway.translation.charsets import declared_charset, declaring_utf8
from gateway.translation.documents.registry import FORMATS, Format, format_named, format_of_file
from gateway.translation.encodings import BOM, UNICODE, WIDE, Decoded, decode, decode_as
from gateway.translation.languages import Detector

# How files start that are no prose, though some of them are written in ASCII.
SIGNATURES = {
    b"%PDF-": "a PDF file",
    b"{\\rtf": "an RTF file",
    b"%!PS": "a PostScript file",
    b"\xd0\xcf\x11\xe0": "an old or encrypted Office file, such as .doc",
    b"PK\x03\x04": "a ZIP archive, such as .docx, .odt or .xlsx",
    b"\x1f\x8b": "a gzip archive",
    b"\x89PNG": "a picture",
    b"\xff\xd8\xff": "a picture",
}


@dataclass(frozen=True)
class SourceFile:
    source: str | bytes  # text has no byte order mark
    format: Format | None  # None leaves it to the content
    warnings: Sequence[str] = ()
    output_encoding: str = "utf-8"
    has_bom: bool = False

    def encode(self, translation: str) -> bytes:
        return (BOM * self.has_bom + translation).encode(self.output_encoding)


def chosen_format(name: str | None, file_name: str | None, file_param: str) -> Format | None:
    """By its name, else by the file's. None leaves it to the content."""
    if name:
        return format_named(name, "format")
    if file_name:
        return format_of_file(file_name, file_param)
    return None


def read_file(
    raw: bytes, format: Format | None, encoding: str | None, detector: Detector
) -> SourceFile:
    """Raises ValueError, with the cause."""
    if format is None and raw.startswith(b"PK\x03\x04") and b"word/document" in raw:
        format = format_named("docx", "format")
    if format and format.is_binary:
        return SourceFile(raw, format)
    for signature, kind in SIGNATURES.items():
        if raw.startswith(signature):
            raise ValueError(f"it is {kind}, and cannot be translated as text")

    if encoding:
        decoded = decode_as(raw, encoding)
    else:
        as_ascii = raw.decode("latin-1")  # enough to find a declaration
        declared = declared_charset(as_ascii, _format_name(as_ascii, format))
        decoded = decode(raw, detector, declared)
    return _text_file(decoded, format)


def read_upload(
    raw: bytes, format: Format | None, encoding: str | None, detector: Detector
) -> SourceFile:
    try:
        return read_file(raw, format, encoding, detector)
    except ValueError as fault:
        raise RequestError(f"file: {fault}.", "file") from fault


def _text_file(decoded: Decoded, format: Format | None) -> SourceFile:
    text = decoded.text.removeprefix(BOM)
    name = decoded.encoding.upper()
    warnings = []
    if decoded.is_guess:
        warnings.append(f"The encoding was guessed to be {name}. If that is wrong, name it.")
    format_name = _format_name(text, format)
    is_wide_catalogue = format_name == "po" and decoded.encoding in WIDE  # gettext reads none
    if decoded.encoding in UNICODE and not is_wide_catalogue:
        return SourceFile(text, format, warnings, decoded.encoding, decoded.text.startswith(BOM))
    warnings.append(f"The file is in {name}, and its translation is in UTF-8.")
    return SourceFile(declaring_utf8(text, format_name), format, warnings)


def _format_name(text: str, format: Format | None) -> str:
    if format:
        return format.name
    for each in FORMATS:
        if each.starts(text):
            return each.name
    return "text"
