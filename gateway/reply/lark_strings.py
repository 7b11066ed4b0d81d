"""What a schema asks of a string, as a terminal, for strings that are not written as JSON."""

import re

from gateway.reply.lark_rules import ANY, either, exact, regex
from gateway.reply.schemas import Schema

_DAY = (
    r"\d{4}-(02-(0[1-9]|[12]\d)|(0[469]|11)-(0[1-9]|[12]\d|30)"
    r"|(0[13578]|1[02])-(0[1-9]|[12]\d|3[01]))"
)
_TIME = r"([01]\d|2[0-3]):[0-5]\d:([0-5]\d|60)(\.\d+)?([Zz]|[+-]([01]\d|2[0-3]):[0-5]\d)"
_CLOCK_SPAN = r"T(\d+H(\d+M)?(\d+S)?|\d+M(\d+S)?|\d+S)"
_LABEL = r"[A-Za-z0-9]([A-Za-z0-9-]{0,61}[A-Za-z0-9])?"
_MAILBOX = r"[A-Za-z0-9!#$%&'*+/=?^_`{|}~-]+"
_OCTET = r"(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
_HEX = "[0-9A-Fa-f]"
_GROUP = f"{_HEX}{{1,4}}"


def _groups(most: int) -> str:
    return f"({_GROUP}(:{_GROUP}){{0,{most - 1}}})?" if most else ""


# The formats that llguidance enforces in JSON.
FORMATS = {
    "date": _DAY,
    "time": _TIME,
    "date-time": f"{_DAY}[Tt]{_TIME}",
    "duration": rf"P(\d+W|(\d+Y(\d+M)?(\d+D)?|\d+M(\d+D)?|\d+D)({_CLOCK_SPAN})?|{_CLOCK_SPAN})",
    "email": rf"{_MAILBOX}(\.{_MAILBOX})*@{_LABEL}(\.{_LABEL})*",
    "hostname": rf"{_LABEL}(\.{_LABEL})*",
    "ipv4": rf"{_OCTET}(\.{_OCTET}){{3}}",
    "ipv6": "|".join(
        [f"{_GROUP}(:{_GROUP}){{7}}", *(f"{_groups(n)}::{_groups(7 - n)}" for n in range(8))]
    ),
    "uuid": f"{_HEX}{{8}}(-{_HEX}{{4}}){{3}}-{_HEX}{{12}}",
    "uri": rf"[A-Za-z][A-Za-z0-9+.-]*:([A-Za-z0-9._~:/?#\[\]@!$&'()*+,;=-]|%{_HEX}{{2}})*",
}

_REGEX_TOKEN = re.compile(r"\\.|\[\^?\]?(?:\\.|[^\]\\])*\]|.", re.DOTALL)


def string_terminal(schema: Schema) -> str:
    """`ANY` if any string will do."""
    if "enum" in schema:
        return either(map(exact, schema["enum"]))
    demands = []
    if "minLength" in schema or "maxLength" in schema:
        demands.append(f"/(?s:.{{{schema.get('minLength', 0)},{schema.get('maxLength', '')}}})/")
    if "pattern" in schema:
        demands.append(either(map(_search, _alternatives(schema["pattern"]))))
    if schema.get("format") in FORMATS:
        demands.append(regex(FORMATS[schema["format"]]))
    return f"({' & '.join(demands)})" if demands else ANY


def _alternatives(pattern: str) -> list[list[str]]:
    """The tokens of each outermost alternative, which has its own anchors."""
    alternatives: list[list[str]] = [[]]
    depth = 0
    for token in _REGEX_TOKEN.findall(pattern):
        depth += (token == "(") - (token == ")")
        if token == "|" and depth == 0:
            alternatives.append([])
        else:
            alternatives[-1].append(token)
    return alternatives


def _search(tokens: list[str]) -> str:
    """A schema's pattern may match anywhere, while a terminal must match the whole."""
    start = [] if tokens[:1] == ["^"] else ["(?s:.*)"]
    end = [] if tokens[-1:] == ["$"] else ["(?s:.*)"]
    return regex("".join([*start, *tokens, *end]), ascii_classes="dw")
