"""The entries of a catalogue, with their places in the file, which Babel and polib do not give."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from babel.messages.pofile import escape

from gateway.translation.documents.messages.document import line_and_column
from gateway.translation.documents.segments import DocumentError

_STRING = r'"(?:[^"\\\r\n]|\\[abfnrtv"\\0-7]|\\x[0-9A-Fa-f])*+"'
_TOKEN = re.compile(
    r"(?P<comment>#[^\r\n]*+)"
    r"|(?P<keyword>domain|msgctxt|msgid_plural|msgid|msgstr)(?:\s*+\[\s*+(?P<form>\d{1,3})\s*+\])?"
    rf"(?P<strings>(?:\s*+{_STRING})++)"
)
_SPACE = re.compile(r"[\s\ufeff]*+")
_ESCAPE = re.compile(r"((?:\\[0-7]{1,3}|\\x[0-9A-Fa-f]{1,2})++)|\\(.)")
_CONTROLS = dict(zip("abfnrtv", "\a\b\f\n\r\t\v", strict=True))
_FOLLOWERS = {
    "": ("domain", "msgctxt", "msgid"),
    "msgctxt": ("msgid",),
    "msgid": ("msgid_plural", "msgstr"),
    "msgid_plural": ("msgstr[0]",),
}
_WIDTH = 79
_FULL_LINE = re.compile(rf".{{1,{_WIDTH - 2}}}(?:(?<= )|\Z)|[^ ]++ ?")


@dataclass(frozen=True, slots=True)
class Msgstr:
    start: int  # of its keyword
    end: int
    text: str


@dataclass(slots=True)
class Entry:
    flags: list[str] = field(default_factory=list)
    context: str | None = None
    msgid: str = ""
    plural: str | None = None
    msgstrs: list[Msgstr] = field(default_factory=list)

    @property
    def is_header(self) -> bool:
        return not self.msgid and self.context is None

    @property
    def has_translation(self) -> bool:
        return any(msgstr.text for msgstr in self.msgstrs)


def entries_of(source: str) -> list[Entry]:
    """Obsolete ones are comments here."""
    entries: list[Entry] = []
    flags: list[str] = []
    expected: tuple[str, ...] = _FOLLOWERS[""]
    for token in _tokens(source):
        if comment := token["comment"]:
            if comment.startswith("#,"):
                flags += comment[2:].replace(",", " ").split()
            elif comment.startswith("#~"):
                flags = []
            continue
        keyword = token["keyword"] + (f"[{int(token['form'])}]" if token["form"] else "")
        if keyword not in expected:
            raise _error(source, token.start(), f"{keyword} stands where {expected[-1]} should")
        if keyword == "domain":
            continue
        if keyword in _FOLLOWERS[""] and "msgctxt" in expected:
            entries.append(Entry(flags))
            flags = []
        _add(entries[-1], token)
        expected = _FOLLOWERS.get(keyword, _FOLLOWERS[""])
        if token["form"]:
            expected = (f"msgstr[{len(entries[-1].msgstrs)}]", *expected)
    if "msgctxt" not in expected:
        raise _error(source, len(source), f"the file ends where {expected[-1]} should stand")
    return entries


def msgstr_source(keyword: str, text: str, newline: str, *, wrap: bool) -> str:
    """Wrapped as gettext's own tools do it. Babel's wrapping is quadratic in a word's length."""
    lines = [escape(line)[1:-1] for line in re.findall(r".*\n|.+", text)]
    one_line = f'{keyword} "{"".join(lines)}"'
    if len(lines) < 2 and not (wrap and len(one_line) > _WIDTH):
        return one_line
    if wrap:
        lines = [piece for line in lines for piece in _FULL_LINE.findall(line)]
    return newline.join([f'{keyword} ""', *(f'"{line}"' for line in lines)])


def _tokens(source: str) -> Iterator[re.Match[str]]:
    position = 0
    while (space := _SPACE.match(source, position)) and space.end() < len(source):
        token = _TOKEN.match(source, space.end())
        if not token:
            problem = "expected a comment, or a keyword and a closed string with valid escapes"
            raise _error(source, space.end(), problem)
        yield token
        position = token.end()


def _add(entry: Entry, token: re.Match[str]) -> None:
    strings = re.findall(_STRING, token["strings"])
    text = "".join(_ESCAPE.sub(_unescaped, string[1:-1]) for string in strings)
    match token["keyword"]:
        case "msgctxt":
            entry.context = text
        case "msgid":
            entry.msgid = text
        case "msgid_plural":
            entry.plural = text
        case _:
            entry.msgstrs.append(Msgstr(token.start(), token.end(), text))


def _unescaped(found: re.Match[str]) -> str:
    if found[2]:
        return _CONTROLS.get(found[2], found[2])
    codes = found[1].split("\\")[1:]
    data = bytes(int(code[1:], 16) if code[0] == "x" else int(code, 8) % 256 for code in codes)
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data.decode("latin-1")


def _error(source: str, position: int, problem: str) -> DocumentError:
    where = line_and_column(source, position)
    return DocumentError(f"This is not a gettext catalogue: at {where}, {problem}.")
