"""The text and the file of a multipart form arrive as they were sent."""

import codecs
import encodings
import gc
import tracemalloc

import pytest

from gateway.codec_names import codec_name
from gateway.errors import RequestError
from gateway.http.body_parsing import BodyParser
from gateway.settings import Limits
from tests.support.scripted import scripted_model
from tests.support.servers import refusal, serve_models

END = b"--x--\r\n"


def part(content, disposition=b'name="q"'):
    return b"--x\r\nContent-Disposition: form-data; %b\r\n\r\n%b\r\n" % (disposition, content)


def parsed(raw, options=""):
    return BodyParser(Limits()).multipart(f"multipart/form-data; boundary=x{options}", raw)


@pytest.mark.parametrize(
    ("text", "encoding", "options"),
    [
        ("Ã© is how é gets garbled", "utf-8", ""),
        ("Ã©", "utf-8", ""),
        ("café", "latin-1", ""),
        ("Привет", "windows-1251", "; charset=windows-1251"),
        ("", "utf-8", ""),
    ],
)
def test_a_field_is_decoded_once(text, encoding, options):
    assert parsed(part(text.encode(encoding)) + END, options) == {"q": text}


def test_a_file_keeps_its_bytes_and_its_name():
    content = bytes(range(256)) * 10_000
    upload = parsed(part(content, 'name="file"; filename="é.txt"'.encode()) + END)["file"]
    assert (upload.name, upload.content) == ("é.txt", content)


@pytest.mark.parametrize(
    ("raw", "cause"),
    [
        (part(b"a") + part(b"cut off"), "ends before its closing boundary"),
        (part(b"a", b'name="file"; filename="a"') * 2 + END, "two files"),
        (part(b"a") * 13_000 + END, "--max-json-cost"),
        (part(b"a", b"nameless") + END, "a part has no name"),
        (b"--x\r\nno header\r\n\r\n" + END, "header is damaged"),
    ],
    ids=["cut off", "two files", "too many fields", "no name", "damaged"],
)
def test_a_form_that_cannot_be_read_whole_is_refused_with_the_cause(raw, cause):
    with pytest.raises(RequestError, match=cause):
        parsed(raw)


def test_an_upload_is_freed_without_the_garbage_collector():
    raw = part(bytes(10**7), b'name="file"; filename="a"') + END
    gc.disable()
    tracemalloc.start()
    try:
        parsed(raw)
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
        gc.enable()
    assert held < 10**6


def test_python_is_not_asked_for_a_charset_that_it_would_remember():
    parsed(part(b"a") + END, "; charset=no_such_charset")
    assert "no_such_charset" not in encodings._cache


def test_an_encoding_is_known_in_any_spelling():
    for name in ["UTF-8", "utf8", " Windows-1251", "ISO_8859-1:1987", "ANSI_X3.4-1968", "koi8-r"]:
        assert codec_name(name) == codecs.lookup(name).name


def test_a_form_or_a_file_in_the_wrong_place_is_told_so():
    files = {"text": ("a.txt", b"a"), "translate_to": (None, "de")}
    with serve_models(scripted_model()) as client:
        assert "takes JSON" in refusal(client.post("/v1/completions", files=files))["message"]
        assert "use the field `file`" in refusal(client.post("/translate", files=files))["message"]
