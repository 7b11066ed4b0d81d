"""What a schema asks of a string, as a terminal, for strings that are not written as JSON."""

from collections.abc import Sequence

from gateway.reply.anchors import whole_match
from gateway.reply.lark_rules import ANY, Rules, either, exact, regex
from gateway.reply.schemas import Schema
from gateway.reply.string_formats import FORMATS

_TAG_START = 8  # characters; each makes the lexer's work grow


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
