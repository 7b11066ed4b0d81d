"""What a schema asks of a string, as a terminal, for strings that are not written as JSON."""

from collections.abc import Sequence

from gateway.reply.anchors import whole_match
from gateway.reply.lark_rules import ANY, Rules, either, exact, regex
from gateway.reply.schemas import Schema

_TAG_START = 8  # characters; each makes the lexer's work grow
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


def string_terminal(schema: Schema) -> str:
    """`ANY` if any string will do."""
    if "enum" in schema:
        return either(map(exact, schema["enum"]))
    demands = []
    if "minLength" in schema or "maxLength" in schema:
        demands.append(f"/(?s:.{{{schema.get('minLength', 0)},{schema.get('maxLength', '')}}})/")
    if "pattern" in schema and (pattern := whole_match(schema["pattern"])):
        demands.append(regex(pattern, ascii_classes="dw"))
    if schema.get("format") in FORMATS:
        demands.append(regex(FORMATS[schema["format"]]))
    return f"({' & '.join(demands)})" if demands else ANY


def string_up_to(rules: Rules, schemas: Sequence[Schema], tag: str, space: str = "") -> str:
    """A string that fits one of the schemas, then the space and the tag, which it cannot hold."""
    bodies = [string_terminal(schema) for schema in schemas]
    if ANY in bodies:
        return rules.up_to(tag)
    # The string ends at the first tag, so no tag may come while the string does not fit yet.
    end = f"{exact(space)}? {exact(tag)}" if space else exact(tag)
    options = []
    for schema, body in zip(schemas, bodies, strict=True):
        if "pattern" in schema or "enum" in schema:
            body = f"({body} & {_without(tag)})"
        option = f"({body} {end})"
        if least := schema.get("minLength"):
            option += f" & ~(/(?s:.{{0,{least - 1}}})/ {end} {ANY})"
        options.append(f"({option})")
    return rules.shortest(either(options))


def _without(tag: str) -> str:
    """Text without the tag's first few characters.

    With a complement, the lexer runs out of fuel on a string whose characters are counted.
    """
    start = tag[0] + tag[1:_TAG_START].partition(tag[0])[0]
    first, *others = (f"\\u{{{ord(character):x}}}" for character in start)
    if not others:
        return f"/[^{first}]*/"
    prefixes = ["".join(others[:count]) for count in range(len(others))]
    begun = "|".join(prefixes)
    left = "|".join(f"{a}[^{first}{b}]" for a, b in zip(prefixes, others, strict=True))
    return f"/([^{first}]|({first}({begun}))*{first}({left}))*({first}({begun}))*/"
