import struct
import zipfile

import pytest

from gateway.translation.documents.docx import archive, package
from gateway.translation.documents.segments import DocumentError
from tests.support.documents import read
from tests.support.word_files import members, paragraph, run, zipped

PARTS = members(paragraph(run("one")))
MAIN = "word/document.xml"
OLE = bytes.fromhex("d0cf11e0a1b11ae1") + bytes(504)
DOCTYPE = '<!DOCTYPE a [<!ENTITY e "one">]>'
FLAGS = 8  # offsets in an entry of the zip directory
SIZE = 24


def with_main(content):
    return zipped(PARTS | {MAIN: content})


def with_last_entry(file, offset, packed):
    start = file.rindex(b"PK\x01\x02") + offset
    return file[:start] + packed + file[start + len(packed) :]


REFUSED = {
    "binary file": "text",
    "empty": b"",
    "not a zip": b"plain text",
    "RTF": rb"{\rtf1 a}",
    "old binary Office file": OLE + "WordDocument".encode("utf-16-le"),
    "encrypted": OLE + "EncryptedPackage".encode("utf-16-le"),
    "password": with_last_entry(zipped(PARTS), FLAGS, b"\x01"),
    "truncated": zipped(PARTS)[:-40],
    "Excel": with_main("<workbook/>"),
    "PowerPoint": with_main("<presentation/>"),
    "OpenDocument": zipped({"mimetype": "a", "content.xml": "<a/>"}),
    "no Word document": zipped({"a.txt": "a"}),
    "two members": zipped(PARTS | {MAIN.upper(): "<a/>"}),
    "method": zipped(PARTS, zipfile.ZIP_BZIP2),
    "not well-formed": with_main("<a>&e;</a>"),
    "256 elements deep": zipped(members("<w:sdt>" * 300 + "</w:sdt>" * 300)),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_what_is_no_word_document_is_refused_by_cause(cause):
    with pytest.raises(DocumentError, match=cause):
        read(REFUSED[cause], "docx")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("name", "prolog"),
    [(MAIN, ""), (MAIN, f"<?a b?><!--{' ' * 5000}-->"), ("word/settings.xml", "")],
    ids=["main", "far in", "copied"],
)
def test_a_doctype_is_refused(name, prolog, encoding):
    with pytest.raises(DocumentError, match="DOCTYPE"):
        read(zipped(PARTS | {name: (prolog + DOCTYPE + PARTS[MAIN]).encode(encoding)}), "docx")


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-32", "utf-7", "cp037"])
def test_no_encoding_hides_a_doctype(encoding):
    declaration = f'<?xml version="1.0" encoding="{encoding}"?>'
    content = (declaration + DOCTYPE + PARTS[MAIN]).encode(encoding)
    with pytest.raises(DocumentError, match=r"DOCTYPE|not well-formed"):
        read(with_main(content.replace(b"<!", b"+ADwAIQ-")), "docx")


@pytest.mark.parametrize(
    ("module", "limit", "value", "message"),
    [
        (archive, "MAX_MEMBERS", 3, "over 3 members"),
        (archive, "MAX_UNPACKED_MB", 1, "unpacks to over 1 MB"),
        (package, "MAX_XML_MB", 1, "over 1 MB of XML"),
        (package, "MAX_NODES", 10, "over 10 XML tags"),
    ],
)
def test_a_file_past_a_limit_is_refused(monkeypatch, module, limit, value, message):
    file = with_main(PARTS[MAIN] + " " * 2**20)
    assert read(file, "docx").segments
    monkeypatch.setattr(module, limit, value)
    with pytest.raises(DocumentError, match=message):
        read(file, "docx")


def test_a_member_that_is_larger_than_it_says_is_refused():
    file = zipped(PARTS | {"media.bin": bytes(2**20)})
    with pytest.raises(DocumentError, match="damaged"):
        read(with_last_entry(file, SIZE, struct.pack("<I", 10)), "docx")
