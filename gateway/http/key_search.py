"""Finds fields of a large body without parsing it, which a stranger must not make us do."""

import json
from itertools import islice
from urllib.parse import unquote_plus

import regex
from starlette.datastructures import Headers

from gateway.http.body_parsing import is_form, is_multipart

MOST_CANDIDATES = 8  # more would let one request try many keys

_IN_JSON = regex.compile(rb'"api_key"\s*+:\s*+("(?:[^"\\]|\\.){1,4096}+")')
_IN_FORM = regex.compile(rb"(?:^|&)api_key=([^&]{1,4096})")
_IN_MULTIPART = regex.compile(
    rb'[; ]name="?api_key"?\r\n(?:[^\r]{1,200}+\r\n){0,4}\r\n([^\r]{1,4096})'
)


def possible_keys(raw: bytes, headers: Headers) -> list[str]:
    """Whether one of them really is the body's field, only parsing can tell."""
    if is_multipart(headers):
        return _search(_IN_MULTIPART, raw)
    if is_form(raw):
        return list(map(unquote_plus, _search(_IN_FORM, raw)))
    if not json.detect_encoding(raw).startswith("utf-8"):
        raw = raw.replace(b"\0", b"")  # keys are ASCII
    return list(map(_json_string, _search(_IN_JSON, raw)))


def seems_to_have(raw: bytes, field: str) -> bool:
    name = regex.escape(field.encode())
    pattern = rb'"%b"\s*+:|(?:^|&)%b=|[; ]name="?%b"?\r\n' % (name, name, name)
    return regex.search(pattern, raw, concurrent=True) is not None


def _search(pattern: regex.Pattern[bytes], raw: bytes) -> list[str]:
    matches = pattern.finditer(raw, concurrent=True)  # without the GIL
    return [match[1].decode("latin-1") for match in islice(matches, MOST_CANDIDATES)]


def _json_string(written: str) -> str:
    try:
        return str(json.loads(written))
    except ValueError:
        return ""
