"""A file's bytes as a document to translate, and its translation as bytes again."""

from collections.abc import Sequence
from dataclasses import dataclass

from gateway.errors import RequestError
from gateway.text import decode_text
from gateway.translation.documents.registry import Format, format_named, format_of_file


@dataclass(frozen=True)
class SourceFile:
    source: str | bytes
    format: Format | None
    warnings: Sequence[str] = ()

    def encode(self, translation: str) -> bytes:
        return translation.encode()


def chosen_format(name: str | None, file_name: str | None, file_param: str) -> Format | None:
    """By its name, else by the file's. None leaves it to the content."""
    if name:
        return format_named(name, "format")
    if file_name:
        return format_of_file(file_name, file_param)
    return None


def read_file(raw: bytes, format: Format | None, encoding: str | None) -> SourceFile:
    if format and format.is_binary:
        return SourceFile(raw, format)
    try:
        return SourceFile(raw.decode(encoding) if encoding else decode_text(raw), format)
    except (ValueError, LookupError) as fault:
        raise RequestError(f"file: {fault}.", "file") from fault
