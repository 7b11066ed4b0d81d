"""What a schema asks of a string, as a terminal, for strings that are not written as JSON."""

from collections.abc import Sequence

from gateway.reply.lark_json import LONGEST
from gateway.reply.lark_rules import ANY, Rules, either, exact, regex, spelling
from gateway.reply.matching import probe
from gateway.reply.patterns import UNDECLARED_KEY
from gateway.reply.schemas.branches import Constants, Text
from gateway.reply.schemas.shapes import Keys
from gateway.reply.schemas.string_formats import FORMATS

_TAG_START = 8  # characters; each makes the lexer's work grow
_UNESCAPED = r"""/[^"'\\\x00-\x1f\x7f]*/"""


def string_terminal(text: Text | Constants) -> str:
    """`ANY` if any string will do."""
    if isinstance(text, Constants):
        return either(exact(str(value)) for value in text.values)
    demands = []
    if text.least or text.most < LONGEST:
        demands.append(f"/(?s:.{{{text.least},{text.most if text.most < LONGEST else ''}}})/")
    demands += [regex(pattern, ascii_classes="dw") for pattern in text.all_patterns]
    demands += [regex(FORMATS[name]) for name in text.formats]
    return f"({' & '.join(demands)})" if demands else ANY


def keys_terminal(keys: Keys, declared: Sequence[str]) -> str:
    """Undeclared keys, with no quotes. None has an escape, which would hide it from a pattern."""
    demands = [string_terminal(keys.text), _UNESCAPED]
    demands += [f"~{regex(pattern, ascii_classes='dw')}" for pattern in keys.unlike]
    if declared:
        demands.append(f"~{either(map(exact, declared))}")
    return f"({' & '.join(demands)})"


def label_key(keys: Keys, declared: Sequence[str]) -> str:
    """Those of the undeclared keys that an argument's label can hold."""
    return f"({spelling([UNDECLARED_KEY])} & {keys_terminal(keys, declared)})"


def string_up_to(rules: Rules, texts: Sequence[Text | Constants], tag: str, space: str = "") -> str:
    """A string that fits one of the texts, then the space and the tag, which it cannot hold."""
    if Text() in texts:
        return rules.up_to(tag)
    # The string ends at the first tag, so no tag may come while the string does not fit yet.
    end = f"{exact(space)}? {exact(tag)}" if space else exact(tag)
    options = []
    for text in texts:
        body = string_terminal(text)
        if isinstance(text, Constants) or text.all_patterns:
            body = f"({body} & {_without(tag)})"
        option = f"({body} {end})"
        if space and (isinstance(text, Constants) or text.all_patterns):
            # A space before the tag is dropped, so a string that ends in one needs a second.
            bare = f"({body} & ~({ANY} {exact(space)}))"
            option = f"(({body} {exact(space)} | {bare}) {exact(tag)})"
        if isinstance(text, Text) and text.least:
            option += f" & ~(/(?s:.{{0,{text.least - 1}}})/ {end} {ANY})"
        options.append(f"({option})")
    return rules.shortest(either(options))


def can_be_raw(text: Text | Constants, tag: str) -> bool:
    """Whether a string that ends at the tag can be each constant, or anything that the text is."""
    if isinstance(text, Constants):
        return not any(_start_of(tag) in str(value) for value in text.values)
    if not text.all_patterns:
        return True
    rules = Rules()
    return probe(rules.lark(string_up_to(rules, [text], tag))) != "empty"


def _start_of(tag: str) -> str:
    return tag[0] + tag[1:_TAG_START].partition(tag[0])[0]


def _without(tag: str) -> str:
    """Text without the tag's first few characters.

    With a complement, the lexer runs out of fuel on a string whose characters are counted.
    """
    first, *others = (f"\\u{{{ord(character):x}}}" for character in _start_of(tag))
    if not others:
        return f"/[^{first}]*/"
    prefixes = ["".join(others[:count]) for count in range(len(others))]
    begun = "|".join(prefixes)
    left = "|".join(f"{a}[^{first}{b}]" for a, b in zip(prefixes, others, strict=True))
    return f"/([^{first}]|({first}({begun}))*{first}({left}))*({first}({begun}))*/"
