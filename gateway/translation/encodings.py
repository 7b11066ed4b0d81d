"""Which encoding a text file has: as it is named, marked or declared, or else by a guess.

Every failure is a ValueError that names the cause.
"""

import re
from contextlib import suppress
from dataclasses import dataclass

from gateway.codec_names import codec_name
from gateway.translation.languages import Detector

BOM = "\ufeff"
# UTF-32's little-endian mark starts with UTF-16's, so it comes first.
WIDE = ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be")
UNICODE = ("utf-8", *WIDE)
# What systems save by default. Among all that Python has, a rare one often fits by chance.
LEGACY = (
    *("cp1252", "cp1250", "cp1251", "cp1253", "cp1254", "cp1255", "cp1256", "cp1257", "cp874"),
    *("iso8859_2", "koi8_r", "cp932", "euc_jp", "iso2022_jp", "gb18030", "big5", "cp949"),
)
LATIN_LANGUAGES = {
    ("cp1250", "iso8859_2"): ("bs", "cs", "hr", "hu", "pl", "ro", "sk", "sl", "sr"),
    ("cp1254",): ("az", "tr"),
    ("cp1257",): ("et", "lt", "lv"),
}
NEAR = 0.02  # readings whose shares of odd characters differ by less are equally good
# Files that declare the first of a pair hold the characters of the second, as browsers know.
SUPERSETS = {
    "ascii": "cp1252",
    "iso8859-1": "cp1252",
    "iso8859-9": "cp1254",
    "gb2312": "gb18030",
    "gbk": "gb18030",
    "shift_jis": "cp932",
    "euc_kr": "cp949",
}
# Logs have bells, backspaces and colours, and DOS ended files with ^Z.
_CONTROL = re.compile(r"[\x00-\x06\x0e-\x19\x1c-\x1f\x7f]")
_ISO_2022_SHIFT = b"\x1b$B"
_WINDOWS_PUNCTUATION = b"\x85\x91\x92\x93\x94\x95\x96\x97"  # dots, quotes, bullet and dashes
_WORD_OUTSIDE_ASCII = re.compile(rb"[\xc0-\xff]{5}")


@dataclass(frozen=True)
class Decoded:
    text: str  # with its byte order mark, if it has one
    encoding: str
    is_guess: bool = False


def decode_as(raw: bytes, name: str) -> Decoded:
    encoding = codec_name(name).removesuffix("-sig")
    marked = _marked_encoding(raw)
    if encoding in ("utf-16", "utf-32"):
        orders = [f"{encoding}-le", f"{encoding}-be"]
        encoding = marked if marked in orders else _likeliest_wide(raw, orders) or orders[0]
    if marked not in (None, encoding):
        raise ValueError(f"its byte order mark says {marked}, not {encoding}")
    return Decoded(_strictly(raw, encoding), encoding)


def decode(raw: bytes, detector: Detector, declared: str | None = None) -> Decoded:
    """`declared` is the charset that the file itself states, which may be out of date."""
    if marked := _marked_encoding(raw):
        return Decoded(_strictly(raw, marked), marked)
    if not _is_text(raw.decode("latin-1")):
        if _is_utf8_with_stray_nul(raw):
            return Decoded(raw.decode(), "utf-8", is_guess=True)
        if wide := _likeliest_wide(raw, list(WIDE)):
            return Decoded(raw.decode(wide), wide, is_guess=True)
        raise ValueError("it holds binary data, not text")
    if _is_mostly_utf8(raw) and _ISO_2022_SHIFT not in raw:
        return Decoded(_strictly(raw, "utf-8"), "utf-8")
    if declared:
        with suppress(ValueError):
            encoding = codec_name(declared)
            encoding = SUPERSETS.get(encoding, encoding)
            if not encoding.startswith("utf"):
                return Decoded(_strictly(raw, encoding), encoding)
    encoding = _guess(raw, detector)
    return Decoded(_strictly(raw, encoding), encoding, is_guess=True)


def _marked_encoding(raw: bytes) -> str | None:
    return next((name for name in UNICODE if raw.startswith(BOM.encode(name))), None)


def _strictly(raw: bytes, encoding: str) -> str:
    try:
        text = raw.decode(encoding)
    except UnicodeDecodeError as fault:
        line = raw[: fault.start].decode(encoding, "replace").count("\n") + 1
        raise ValueError(
            f"byte {fault.start}, in line {line}, is not valid {encoding.upper()}; "
            "save the text as UTF-8, or name its encoding"
        ) from fault
    if not _has_few_controls(text):
        raise ValueError(f"read as {encoding.upper()}, it holds binary data, not text")
    return text


def _is_text(text: str) -> bool:
    return "\0" not in text and _has_few_controls(text)


def _has_few_controls(text: str) -> bool:
    return len(_CONTROL.findall(text)) <= len(text) / 20


def _is_utf8_with_stray_nul(raw: bytes) -> bool:
    """As a log may be. Such text would pass for Chinese in UTF-16."""
    with suppress(UnicodeDecodeError):
        return _has_few_controls(raw.decode())
    return False


def _is_mostly_utf8(raw: bytes) -> bool:
    """UTF-8 with a damaged byte must not be taken for another encoding."""
    sound = raw.decode("utf-8", "ignore")
    damaged_bytes = len(raw) - len(sound.encode())
    return damaged_bytes <= len(sound) - len(sound.encode("ascii", "ignore"))


def _likeliest_wide(raw: bytes, encodings: list[str]) -> str | None:
    """In the wrong byte order, spaces and line ends turn into rare characters."""
    from charset_normalizer import from_bytes

    ascii_shares = {}
    for encoding in encodings:
        with suppress(UnicodeDecodeError):
            text = raw.decode(encoding)
            if _is_text(text):
                ascii_shares[encoding] = len(text.encode("ascii", "ignore")) / len(text or " ")
    for encoding, share in sorted(ascii_shares.items(), key=lambda item: -item[1]):
        if share >= 0.1 or from_bytes(raw, cp_isolation=[encoding]):
            return encoding
    return None


def _guess(raw: bytes, detector: Detector) -> str:
    from charset_normalizer import from_bytes

    # With the letter after it, the apostrophe of a short text would pass for a Japanese character.
    if raw.translate(None, _WINDOWS_PUNCTUATION).isascii() and not raw.isascii():
        return "cp1252"
    matches = from_bytes(raw, cp_isolation=[*LEGACY, *WIDE], preemptive_behaviour=False)
    best = matches.best()
    if best is None:
        raise ValueError("it is not UTF-8, and its encoding cannot be told; name its encoding")
    # The Latin code pages read one another's bytes as letters, so only the language tells.
    usual = _usual_latin_encodings(raw, detector)
    for match in matches:
        for encoding in usual:
            if encoding in match.could_be_from_charset and match.chaos <= best.chaos + NEAR:
                return codec_name(encoding)
    return codec_name(best.encoding)


def _usual_latin_encodings(raw: bytes, detector: Detector) -> tuple[str, ...]:
    """For the language of the lines that are in doubt. Empty if they are in another script."""
    doubtful = b" ".join(line for line in raw.splitlines() if not line.isascii())
    if _WORD_OUTSIDE_ASCII.search(doubtful):
        return ()
    language, _ = detector.rank(doubtful.decode("ascii", "ignore"))[0]
    for encodings, languages in LATIN_LANGUAGES.items():
        if language in languages:
            return encodings
    return ("cp1252",)
