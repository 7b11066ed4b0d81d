"""Tells the messages that a person reads from those that a program reads."""

import re

_WHOLE_VALUES = (
    r"(?:[a-z][a-z0-9+.-]*+://|(?:mailto|tel|data|urn):|\.{0,2}/)\S++",  # an address or a path
    r"#[0-9A-Fa-f]{3,8}|(?:rgba?|hsla?|oklch|var|calc|url)\([^()]*+\)",  # CSS
    r"(?:(?:-?[\d.]++(?:px|r?em|pt|v[hw]|ms|%)|0) ?)++",
    r"[a-z]++(?:[A-Z][a-z0-9]*+)++",  # camelCase
    r"(?a:[A-Za-z0-9-]++(?:(?:_++|::?|\.(?=\w\w))[A-Za-z0-9-]++)++)",  # snake_case, a.dotted.key
    r"(?=[a-f-]*+\d)[0-9a-f-]{7,}+|v\d[\w.+-]*+",  # a hash, an id, a version
    r"[a-z]{2,3}-(?:[A-Z]{2}|[A-Z][a-z]{3})(?:-[A-Z]{2})?",  # a locale
    r"(?:text|image|audio|video|application)/[a-z0-9.+-]++",
    r"(?:fa|mdi|icon|btn)-[a-z0-9-]++",
    r"(?:(?:Ctrl|Alt|Shift|Cmd|Meta|CmdOrCtrl)\+)++\w++",
    r"ltr|rtl|true|false|null|(?i:utf-8)",
    r"(?:[^\w%]*+%[-_0EO]?[A-Za-z])++[^\w%]*+",  # strftime
)
_NO_PROSE = re.compile("|".join(f"(?:{pattern})" for pattern in _WHOLE_VALUES))
_DATE_LITERAL = re.compile(r"'[^']*+'|\[[^\[\]]*+\]")
_DATE_FIELDS = re.compile(r"(?:[\W\d]|Do|LTS?|[yYMdDHhmsSEL]++|[aAZzXT]++(?![a-z]))++")
_LONG_DATE_FIELD = re.compile(r"([yYMdDHhmsEL])\1|LT|\b[yMd]\W[yMd]\W[yMd]\b")


def is_prose(message: str) -> bool:
    text = message.strip()
    return not _NO_PROSE.fullmatch(text) and not _is_date_pattern(text)


def _is_date_pattern(text: str) -> bool:
    """As in `MMM d, yyyy`. A few words are made of the same letters, as `Add` and `Hmm` are."""
    fields = _DATE_LITERAL.sub(" ", text)
    if not _DATE_FIELDS.fullmatch(fields) or not _LONG_DATE_FIELD.search(fields):
        return False
    words = re.findall(r"[A-Za-z]++", fields)
    return not any(word.istitle() and len(word) > 2 for word in words)
