"""A body's bytes as JSON, or as the fields of a form. What cannot be parsed is a 400."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from functools import partial

import pydantic_core
from starlette.datastructures import Headers

from gateway.codec_names import codec_name
from gateway.data_encodings import percent_decoded
from gateway.dialects.shared.upload import Upload
from gateway.errors import RequestError
from gateway.http.json_cost import PART, VALUE, json_cost, wide_text_cost
from gateway.http.multipart import charset_of, read_parts
from gateway.settings import Limits
from gateway.surrogates import mend_json_bytes, mend_text, surrogate_warning
from gateway.text import decode_in_pieces

_FORM_START = re.compile(rb"[\w%]{1,1000}=")
REPLACEMENT = "\ufffd"


class FormFields(dict[str, object]):
    """Unlike JSON's, its numbers are still strings."""


def is_multipart(headers: Headers) -> bool:
    return headers.get("content-type", "").startswith("multipart/")


def is_form(raw: bytes) -> bool:
    """JSON too arrives under the content type of a form, so the body itself must say which."""
    return _FORM_START.match(raw) is not None


class BodyParser:
    """Parses one request's body, and notes whether it had to mend it."""

    def __init__(self, limits: Limits) -> None:
        self.warnings: list[str] = []
        self._limits = limits
        self._cost = 0  # of the body, and of the JSON in its fields

    def json(self, raw: bytes) -> object:
        try:
            utf8 = raw if json.detect_encoding(raw) == "utf-8" else self._as_utf8(raw)
            with suppress(ValueError):  # nearly all bodies are sound, and are not searched
                return self.json_value(utf8)
            utf8 = self._as_utf8(raw)
            mended = mend_json_bytes(utf8)
            if mended != utf8:
                self._warn()
            return pydantic_core.from_json(mended, allow_inf_nan=False)
        except ValueError as fault:
            raise RequestError(f"The body is not valid JSON: {fault}.") from fault

    def json_value(self, utf8: bytes) -> object:
        """Raises ValueError if it is no JSON."""
        self._count(json_cost(utf8, self._limits.max_json_cost))
        return pydantic_core.from_json(utf8, allow_inf_nan=False)

    def json_or_form(self, raw: bytes) -> object:
        return self.form(raw) if is_form(raw) else self.json(raw)

    def form(self, raw: bytes) -> FormFields:
        self._count(2 * VALUE * raw.count(b"&"))
        fields = (field.partition(b"=") for field in raw.split(b"&") if field)
        try:
            pairs = [(self._form_text(name), self._form_text(value)) for name, _, value in fields]
        except ValueError as fault:
            raise RequestError("The form is not in UTF-8.") from fault
        return _form_fields(pairs)

    def multipart(self, content_type: str, raw: bytes) -> FormFields:
        """A part with a file name is an `Upload`, with its bytes as they came."""
        text_of = partial(self._part_text, charset=charset_of(content_type))
        pairs: list[tuple[str, object]] = []
        has_file = False
        for name, content, file_name in read_parts(content_type, raw):
            self._count(PART)
            if file_name is None:
                pairs.append((text_of(name), text_of(content)))
                continue
            if has_file:
                raise RequestError("The form has two files; send each in a request of its own.")
            has_file = True
            pairs.append((text_of(name), Upload(text_of(file_name), content)))
        return _form_fields(pairs)

    def _count(self, cost: int) -> None:
        self._cost += cost
        limit = self._limits.max_json_cost
        if self._cost > limit:
            problem = f"The work to parse the body is over the limit of {limit:d}"
            remedy = "Send fewer values, or less text, in one request"
            message = f"{problem}, which --max-json-cost sets. {remedy}."
            raise RequestError(message, code="limit_exceeded", status=413)

    def _as_utf8(self, raw: bytes) -> bytes:
        return b"".join(self._mended(piece).encode() for piece in decode_in_pieces(raw))

    def _decoded(self, encoded: bytes, charset: str = "utf-8") -> str:
        if not encoded.isascii():
            self._count(wide_text_cost(len(encoded)))
        return self._mended(encoded.decode(charset, "surrogatepass"))

    def _form_text(self, encoded: bytes) -> str:
        return self._decoded(percent_decoded(encoded.replace(b"+", b" ")))

    def _part_text(self, encoded: bytes, charset: str) -> str:
        try:
            return self._decoded(encoded, codec_name(charset))
        except ValueError:
            return encoded.decode("latin-1")  # as old clients send it

    def _mended(self, text: str) -> str:
        mended = mend_text(text)
        if mended is not text and mended.count(REPLACEMENT) > text.count(REPLACEMENT):
            self._warn()
        return mended

    def _warn(self) -> None:
        self.warnings = [surrogate_warning("the body")]


def _form_fields(pairs: Iterable[tuple[str, object]]) -> FormFields:
    """A name that is repeated gives a list."""
    values_by_name: dict[str, list[object]] = {}
    for name, value in pairs:
        values_by_name.setdefault(name, []).append(value)
    return FormFields(
        (name, values if len(values) > 1 else values[0]) for name, values in values_by_name.items()
    )
