"""The text and the file of a multipart form arrive as they were sent."""

import pytest

from gateway.errors import RequestError
from gateway.http.body_parsing import BodyParser
from gateway.settings import Limits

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
    "raw",
    [
        part(b"a") + part(b"cut off"),
        part(b"a", b'name="file"; filename="a"') * 2 + END,
        part(b"a") * 1001 + END,
        part(b"a", b"nameless") + END,
    ],
    ids=["cut off", "two files", "too many fields", "no name"],
)
def test_a_form_that_cannot_be_read_whole_is_refused(raw):
    with pytest.raises(RequestError, match="not a whole multipart form"):
        parsed(raw)
