"""The parts of a multipart form, as bytes. Nothing is written to disk."""

import math
from typing import NamedTuple

from python_multipart.multipart import Field, File, FormParser, parse_options_header

MOST_FIELDS = 1000
WINDOW = 2**18  # bytes that are parsed at a time, so that other threads run in between


class Part(NamedTuple):
    name: bytes
    content: bytes
    file_name: bytes | None = None


def read_parts(content_type: str, raw: bytes) -> list[Part]:
    """Raises ValueError, unless it is a whole form of text fields and at most one file."""
    fields: list[Field] = []
    files: list[File] = []
    ends: list[bool] = []

    def add_file(file: File) -> None:
        if files:
            raise ValueError("a second file")
        files.append(file)

    parser = FormParser(
        "multipart/form-data",
        on_field=fields.append,
        on_file=add_file,
        on_end=lambda: ends.append(True),
        boundary=parse_options_header(content_type)[1].get(b"boundary"),
        config={"MAX_FIELDS": MOST_FIELDS, "MAX_MEMORY_FILE_SIZE": math.inf},
    )
    for start in range(0, len(raw), WINDOW):
        parser.write(raw[start : start + WINDOW])
    if not ends:
        raise ValueError("no closing boundary")
    return [*map(_from_field, fields), *map(_from_file, files)]


def charset_of(content_type: str) -> str:
    _, options = parse_options_header(content_type)
    return options.get(b"charset", b"utf-8").decode("latin-1")


def _from_field(field: Field) -> Part:
    return Part(field.field_name or b"", field.value or b"")


def _from_file(file: File) -> Part:
    file.file_object.seek(0)
    return Part(file.field_name or b"", file.file_object.read(), file.file_name or b"")
