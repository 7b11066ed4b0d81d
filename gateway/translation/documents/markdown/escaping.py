"""Escapes text so that it stays text. The writer tries the lightest way first."""

import re
from collections.abc import Mapping

# What other dialects would read as markup, so that parsing it again would not show it.
_ALWAYS = r"`|~(?=~)|(?<=~)~|(?<=\{)[{%]|\\(?![^\W_])"
_IN_CONTEXT = (
    r"[\[\]]|(?<! )[*~]|[*~](?! )|(?<![^\W_])(?<! )_|(?<= )_(?! )|(?<=[^\W_])_(?![^\W_])"
    r"|<(?![ =])|&(?=#?\w++;)|\$(?=\S)|\A[({:]|[!^$]\Z|\{(?=:? *+[#.]|[\w: -]++=)"
    r"|:(?=//)|(?<=www)\."
)
_EVERYTHING = r"[\\`*_~\[\]<>&$!^{}():]|(?<=www)\."

LIGHT = re.compile(_ALWAYS)
LABEL = re.compile(rf"{_ALWAYS}|[\[\]<$]")  # between brackets that must stay a pair
CAREFUL = re.compile(f"{_ALWAYS}|{_IN_CONTEXT}")
STRICT = re.compile(f"{_ALWAYS}|{_EVERYTHING}")

_BLOCK_START = re.compile(
    r"\d{1,9}+(?=[.)](?:\s|$))"
    r"|(?=#{1,6}+(?:\s|$)|[-+*:](?:\s|$)|[-=_*+|:\s]++$|>|:::|!!!|\?\?\?|===|\$\$|-++8<"
    r"|\[(?:[ xX]\]|!|TOC\])|\{:)"
)
# A wrapped line never starts with such a word, which is simpler to read than an escape.
RISKY_WORD = re.compile(
    r"[-+*=_:|]++(?:\s|$)|\d++[.)](?:\s|$)|[#>|]|<(?![a-z]++:)|```|~~~|:::|!!!|\?\?\?|===|\$\$"
    r"|-++8<|\{[%:]|\{\{[<%]|\[(?:[!^]|TOC\]|\[)|\\\[|\\begin"
)
_HEADING_END = re.compile(r"(?<!\S)(?=#++$)")


def escaped(text: str, pattern: re.Pattern[str], spellings: Mapping[str, str]) -> str:
    special = {match.start() for match in pattern.finditer(text)}
    if not special and not spellings:
        return text
    return "".join(
        spellings.get(character) or (f"\\{character}" if at in special else character)
        for at, character in enumerate(text)
    )


def block_start(line: str) -> int | None:
    """Where a backslash keeps the line from starting a block."""
    match = _BLOCK_START.match(line)
    return match.end() if match else None


def heading_end(text: str) -> str:
    return _HEADING_END.sub(r"\\", text)


def title(text: str, quotes: str) -> str:
    """Of a link, between the `quotes` that it had."""
    special = rf"[{re.escape(quotes)}]|\\(?![^\W_])|&(?=#?\w++;)|(?<=\{{)[{{%]"
    return re.sub(special, r"\\\g<0>", " ".join(text.split()))
