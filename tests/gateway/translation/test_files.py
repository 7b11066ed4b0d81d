import pytest

from gateway.translation.documents.registry import format_named
from gateway.translation.files import read_file
from tests.support.detector import shared_detector

ENGLISH = "The café’s “special” costs £5 – today only.\r\n"
RUSSIAN = "Поезд опаздывает, и мы ждём его на станции уже второй час.\n"
CZECH = "Vlak má zpoždění a my na něj čekáme na nádraží už dvě hodiny, protože přes noc sněžilo.\n"
CHINESE = "火车晚点了，我们已经在车站等了两个小时。"
PAGE = '<!doctype html><head><!-- <meta charset="big5"> -->{}</head><body>{} charset=x</body>'
CATALOGUE = 'msgid ""\nmsgstr "Content-Type: text/plain; charset={}\\n"\n\nmsgid "{}"\nmsgstr ""\n'


@pytest.fixture(scope="module")
def read():
    detector = shared_detector()
    return lambda raw, name=None, encoding=None: read_file(
        raw, name and format_named(name, "format"), encoding, detector
    )


@pytest.mark.parametrize("text", [ENGLISH, RUSSIAN, CHINESE, "Hi"])
@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_a_file_keeps_its_unicode_encoding_and_its_mark(read, text, mark, encoding):
    file = read((mark + text).encode(encoding))
    assert file.source == text
    assert file.encode("Tür 猫") == f"{mark}Tür 猫".encode(encoding)
    assert bool(file.warnings) == (not mark and encoding != "utf-8")


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (ENGLISH, "cp1252"),
        ("Café", "cp1252"),
        ("I’m", "cp1252"),
        (RUSSIAN, "cp1251"),
        (CZECH, "cp1250"),
    ],
)
def test_a_legacy_encoding_is_guessed_aloud_and_becomes_utf8(read, text, encoding):
    file = read(text.encode(encoding))
    assert file.source == text
    assert f"guessed to be {encoding.upper()}" in file.warnings[0]
    assert file.encode("Tür 猫") == "Tür 猫".encode()


@pytest.mark.parametrize("is_named", [True, False])
@pytest.mark.parametrize(
    ("name", "template"),
    [
        ("html", PAGE.format("<meta charset={}>", "{}")),
        (
            "html",
            PAGE.format('<META http-equiv=Content-Type content="text/html; charset={}">', "{}"),
        ),
        ("po", CATALOGUE),
    ],
)
def test_a_declared_charset_is_used_and_stays_true(read, name, template, is_named):
    file = read(
        template.format("iso-8859-5", "Да").encode("iso-8859-5"), name if is_named else None
    )
    assert file.encode(file.source) == template.format("UTF-8", "Да").encode()
    assert "guessed" not in " ".join(file.warnings)


def test_a_page_that_says_latin1_may_hold_windows_quotes_or_utf8(read):
    page = PAGE.format('<meta charset="iso-8859-1">', ENGLISH)
    assert ENGLISH in read(page.encode("cp1252"), "html").source
    assert read(page.encode(), "html").source == page


def test_a_catalogue_in_utf16_becomes_what_gettext_can_read(read):
    file = read(CATALOGUE.format("UTF-16", "Да").encode("utf-16"), "po")
    assert file.encode(file.source) == CATALOGUE.format("UTF-8", "Да").encode()


def test_a_named_encoding_is_not_second_guessed(read):
    assert read("Größe".encode("cp437"), encoding="IBM437").source == "Größe"
    assert read(RUSSIAN.encode("utf-16-be"), encoding="utf-16").source == RUSSIAN


@pytest.mark.parametrize("mark", ["", "\ufeff"])
def test_a_stray_nul_makes_a_text_neither_binary_nor_utf16(read, mark):
    text = "The door is open.\nThe train\0 is late.\n"
    assert read((mark + text).encode()).source == text


def test_a_log_with_colours_is_text(read):
    assert read(b"\x1b[31mfailed\x1b[0m\n").source == "\x1b[31mfailed\x1b[0m\n"


@pytest.mark.parametrize(
    ("raw", "encoding", "cause"),
    [
        (b"%PDF-1.4\n", None, "PDF"),
        (b"{\\rtf1 Hello}", None, "RTF"),
        (b"PK\x03\x04mimetype", None, "ZIP"),
        (bytes(range(256)) * 4, None, "binary data"),
        (b"\0" * 64, None, "binary data"),
        ("Tür\nTür ".encode() + b"\xff", None, "byte 10, in line 2, is not valid UTF-8"),
        (ENGLISH.encode("utf-16")[:-1], None, "not valid UTF-16"),
        (ENGLISH.encode("cp1252"), "utf-8", "not valid UTF-8"),
        (ENGLISH.encode("utf-8-sig"), "cp1252", "byte order mark says utf-8"),
        (b"Hello", "base64", "not an encoding"),
        (b"Hello", "unicode_escape", "not an encoding"),
    ],
)
def test_what_cannot_be_read_is_refused_with_its_cause(read, raw, encoding, cause):
    with pytest.raises(ValueError, match=cause):
        read(raw, encoding=encoding)
