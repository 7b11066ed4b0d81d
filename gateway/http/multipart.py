"""The parts of a multipart form, as bytes."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header

from gateway.errors import RequestError

WINDOW = 2**16  # bytes that are parsed at a time, so that other threads run in between


class Part(NamedTuple):
    name: bytes
    content: bytes
    file_name: bytes | None


def read_parts(content_type: str, raw: bytes) -> Iterator[Part]:
    boundary = parse_options_header(content_type)[1].get(b"boundary")
    if not boundary:
        raise _refusal("its Content-Type names no boundary")
    form = _Form()
    try:
        parser = MultipartParser(
            boundary,
            {
                "on_header_field": form.add_to_header,
                "on_header_value": form.add_to_value,
                "on_header_end": form.end_header,
                "on_part_data": form.add_to_content,
                "on_part_end": form.end_part,
                "on_end": form.end,
            },
        )
        for start in range(0, len(raw), WINDOW):
            parser.write(raw[start : start + WINDOW])
            yield from form.parts
            form.parts.clear()
    except FormParserError as fault:
        raise _refusal("a boundary or a part's header is damaged") from fault
    if not form.is_whole:
        raise _refusal("it ends before its closing boundary")


def charset_of(content_type: str) -> str:
    _, options = parse_options_header(content_type)
    return options.get(b"charset", b"utf-8").decode("latin-1")


def _refusal(cause: str) -> RequestError:
    return RequestError(f"The body is not a multipart form: {cause}.")


@dataclass
class _Form:
    """Collects what the parser finds."""

    parts: list[Part] = field(default_factory=list)
    is_whole: bool = False
    _header: bytes = b""
    _value: bytes = b""
    _disposition: bytes = b""
    _content: list[bytes] = field(default_factory=list)

    def add_to_header(self, data: bytes, start: int, end: int) -> None:
        self._header += data[start:end]

    def add_to_value(self, data: bytes, start: int, end: int) -> None:
        self._value += data[start:end]

    def end_header(self) -> None:
        if self._header.lower() == b"content-disposition":
            self._disposition = self._value
        self._header = b""
        self._value = b""

    def add_to_content(self, data: bytes, start: int, end: int) -> None:
        self._content.append(data[start:end])

    def end_part(self) -> None:
        _, options = parse_options_header(self._disposition)
        if b"name" not in options:
            raise _refusal("a part has no name")
        self.parts.append(Part(options[b"name"], b"".join(self._content), options.get(b"filename")))
        self._disposition = b""
        self._content = []

    def end(self) -> None:
        self.is_whole = True
