"""The charset that an HTML page or a gettext catalogue declares for itself."""

import re
from collections.abc import Iterator

_NAME = r"""\s*+=\s*+["']?(?P<name>[\w.:-]++)"""
# Comments and scripts are matched only to be stepped over.
_DECLARATIONS = {
    "html": re.compile(
        rf"""<!--.*?(?:-->|\Z) | <script\b.*?(?:</script|\Z) | (?P<end><body\b)
        | < (?: \?xml [^<>]*? encoding
              | meta \s (?:[^<>"']|"[^<>"]*+"|'[^<>']*+')*? (?:["'][\w/+]++\s*+;\s*+)? charset
            ) {_NAME}""",
        re.VERBOSE | re.IGNORECASE | re.DOTALL,
    ),
    "po": re.compile(rf'"Content-Type:[^"\n]*?charset{_NAME}|(?P<end>^msgid "[^"])', re.I | re.M),
}


def declared_charset(text: str, format_name: str) -> str | None:
    return next((match["name"] for match in _declarations(text, format_name)), None)


def declaring_utf8(text: str, format_name: str) -> str:
    pieces = []
    position = 0
    for match in _declarations(text, format_name):
        pieces += [text[position : match.start("name")], "UTF-8"]
        position = match.end("name")
    return "".join(pieces) + text[position:]


def _declarations(text: str, format_name: str) -> Iterator[re.Match[str]]:
    if format_name not in _DECLARATIONS:
        return
    for match in _DECLARATIONS[format_name].finditer(text):
        if match["end"]:
            return
        if match["name"]:
            yield match
