"""A body's bytes as JSON, or as the fields of a form. What cannot be parsed is a 400."""

import re
from collections.abc import AsyncGenerator, Iterable
from contextlib import suppress
from urllib.parse import parse_qsl

import pydantic_core
from starlette.datastructures import Headers
from starlette.formparsers import MultiPartException, MultiPartParser

from gateway.errors import RequestError
from gateway.surrogates import mend_json, mend_text, surrogate_warning
from gateway.text import decode_text

FORM_START = re.compile(rb"[\w%]+=")
SURROGATES_IN_UTF8 = re.compile(rb"(?:\xed[\xa0-\xbf][\x80-\xbf])+")
REPLACEMENT = "\ufffd"


class BodyParser:
    """Parses one request's body, and notes whether it had to mend it."""

    def __init__(self) -> None:
        self.warnings: list[str] = []

    def json(self, raw: bytes) -> object:
        with suppress(ValueError):  # nearly all bodies are sound, and are not searched
            return pydantic_core.from_json(decode_text(raw), allow_inf_nan=False)
        try:
            text = self._mended(decode_text(raw, errors="surrogatepass"))
            mended = mend_json(text)
            if mended != text:
                self._warn()
            return pydantic_core.from_json(mended, allow_inf_nan=False)
        except ValueError as fault:
            raise RequestError(f"The body is not valid JSON: {fault}.") from fault

    def json_or_form(self, raw: bytes) -> object:
        """Both arrive under the content type of a form, so the body itself must say which."""
        if not FORM_START.match(raw):
            return self.json(raw)
        try:
            text = raw.decode(errors="surrogatepass")
            pairs = parse_qsl(text, keep_blank_values=True, errors="surrogatepass")
        except ValueError as fault:
            raise RequestError("The form is not in UTF-8.") from fault
        return _form_fields((self._mended(name), self._mended(value)) for name, value in pairs)

    async def multipart(self, headers: Headers, raw: bytes) -> dict[str, object]:
        def mended(run: re.Match[bytes]) -> bytes:
            return self._mended(run[0].decode(errors="surrogatepass")).encode()

        async def chunks() -> AsyncGenerator[bytes]:
            # Starlette would read the whole of a field with a surrogate as Latin-1.
            yield SURROGATES_IN_UTF8.sub(mended, raw)

        parser = MultiPartParser(headers, chunks(), max_files=0, max_part_size=len(raw))
        try:
            form = await parser.parse()
        except (MultiPartException, ValueError) as fault:
            raise RequestError("The body is not a multipart form of text fields.") from fault
        return _form_fields(form.multi_items())

    def _mended(self, text: str) -> str:
        mended = mend_text(text)
        if mended.count(REPLACEMENT) > text.count(REPLACEMENT):
            self._warn()
        return mended

    def _warn(self) -> None:
        self.warnings = [surrogate_warning("the body")]


def _form_fields(pairs: Iterable[tuple[str, object]]) -> dict[str, object]:
    """A name that is repeated gives a list."""
    values_by_name: dict[str, list[object]] = {}
    for name, value in pairs:
        values_by_name.setdefault(name, []).append(value)
    return {
        name: values if len(values) > 1 else values[0] for name, values in values_by_name.items()
    }
