"""A body's bytes as JSON, or as the fields of a form. What cannot be parsed is a 400."""

import asyncio
import json
import re
from collections.abc import AsyncGenerator, Iterable
from contextlib import suppress

import pydantic_core
from python_multipart.multipart import parse_options_header
from starlette.datastructures import Headers
from starlette.formparsers import MultiPartException, MultiPartParser

from gateway.data_encodings import percent_decoded
from gateway.dialects.shared.upload import Upload
from gateway.errors import RequestError
from gateway.http.json_structure import BYTES_FOR_A_VALUE, structure_bytes
from gateway.http.limits import check_limit
from gateway.settings import Limits
from gateway.surrogates import mend_json, mend_text, surrogate_warning
from gateway.text import decode_text

FORM_START = re.compile(rb"[\w%]{1,1000}=")
MULTIPART_CHUNK = 2**15  # bytes that are parsed in one pass of the event loop
REPLACEMENT = "\ufffd"


class FormFields(dict[str, object]):
    """Unlike JSON's, its numbers are still strings."""


class BodyParser:
    """Parses one request's body, and notes whether it had to mend it."""

    def __init__(self, limits: Limits) -> None:
        self.warnings: list[str] = []
        self._limits = limits
        self._structure = 0  # of the body, and of the JSON in its fields

    def json(self, raw: bytes) -> object:
        try:
            utf8 = _as_utf8(raw)
            with suppress(ValueError):  # nearly all bodies are sound, and are not searched
                return self.json_value(utf8)
            text = self._mended(decode_text(raw, errors="surrogatepass"))
            mended = mend_json(text)
            if mended != text:
                self._warn()
            return pydantic_core.from_json(mended, allow_inf_nan=False)
        except ValueError as fault:
            raise RequestError(f"The body is not valid JSON: {fault}.") from fault

    def json_value(self, utf8: bytes) -> object:
        """Raises ValueError if it is no JSON."""
        self._count_structure(structure_bytes(utf8))
        return pydantic_core.from_json(utf8, allow_inf_nan=False)

    def json_or_form(self, raw: bytes) -> object:
        """Both arrive under the content type of a form, so the body itself must say which."""
        if not FORM_START.match(raw):
            return self.json(raw)
        return self.form(raw)

    def form(self, raw: bytes) -> FormFields:
        self._count_structure(2 * BYTES_FOR_A_VALUE * raw.count(b"&"))
        fields = (field.partition(b"=") for field in raw.split(b"&") if field)
        try:
            pairs = [(self._form_text(name), self._form_text(value)) for name, _, value in fields]
        except ValueError as fault:
            raise RequestError("The form is not in UTF-8.") from fault
        return _form_fields(pairs)

    async def multipart(self, headers: Headers, raw: bytes) -> FormFields:
        """A part with a file name is an `Upload`, with its bytes as they came."""

        async def chunks() -> AsyncGenerator[bytes]:
            for start in range(0, len(raw), MULTIPART_CHUNK):
                yield raw[start : start + MULTIPART_CHUNK]
                await asyncio.sleep(0)

        # Latin-1 keeps each field's bytes. Starlette would garble one that has a surrogate.
        content_type = headers["content-type"]
        as_bytes = Headers({"content-type": f"{content_type}; charset=latin-1"})
        parser = MultiPartParser(as_bytes, chunks(), max_files=1, max_part_size=len(raw))
        parser.spool_max_size = len(raw)  # so that no upload is written to disk
        try:
            form = await parser.parse()
        except (MultiPartException, ValueError) as fault:
            message = "The body is not a multipart form of text fields and at most one file."
            raise RequestError(message) from fault

        _, options = parse_options_header(content_type)
        charset = options.get(b"charset", b"utf-8").decode("latin-1")
        pairs: list[tuple[str, object]] = []
        for name, value in form.multi_items():
            if isinstance(value, str):
                pairs.append((name, self._field_text(value, charset)))
            else:
                file_name = self._field_text(value.filename or "", charset)
                pairs.append((name, Upload(file_name, await value.read())))
        await form.close()
        return _form_fields(pairs)

    def _count_structure(self, size: int) -> None:
        self._structure += size
        check_limit(self._limits, "max_json_structure", self._structure, None, status=413)

    def _form_text(self, encoded: bytes) -> str:
        decoded = percent_decoded(encoded.replace(b"+", b" "))
        return self._mended(decoded.decode(errors="surrogatepass"))

    def _field_text(self, as_latin1: str, charset: str) -> str:
        try:
            return self._mended(as_latin1.encode("latin-1").decode(charset, "surrogatepass"))
        except (ValueError, LookupError):
            return as_latin1

    def _mended(self, text: str) -> str:
        mended = mend_text(text)
        if mended is not text and mended.count(REPLACEMENT) > text.count(REPLACEMENT):
            self._warn()
        return mended

    def _warn(self) -> None:
        self.warnings = [surrogate_warning("the body")]


def _as_utf8(raw: bytes) -> bytes:
    if json.detect_encoding(raw) == "utf-8":
        return raw
    return decode_text(raw, errors="surrogatepass").encode(errors="surrogatepass")


def _form_fields(pairs: Iterable[tuple[str, object]]) -> FormFields:
    """A name that is repeated gives a list."""
    values_by_name: dict[str, list[object]] = {}
    for name, value in pairs:
        values_by_name.setdefault(name, []).append(value)
    return FormFields(
        (name, values if len(values) > 1 else values[0]) for name, values in values_by_name.items()
    )
