"""A client's own grammar, in GBNF or Lark, as Lark that llguidance compiles in linear time."""

import re

from llguidance.gbnf_to_lark import gbnf_to_lark

from gateway.errors import RequestError
from gateway.reply.lark_syntax import STRING, VERBATIM

# llguidance's own test for Lark takes quadratic time on blank lines.
_LARK_LINE = re.compile(r"^[^\S\n]*+(?:%llguidance\b|start\s*+:)", re.MULTILINE)
_LITERAL_OPTIONS = re.compile(rf"{VERBATIM}|\|(?P<words>(?:\s*+{STRING}\s*+\|)++)")
_MANY_OPTIONS = 1000


def as_lark(grammar: str, param: str) -> str:
    if not _LARK_LINE.search(grammar):
        try:
            grammar = str(gbnf_to_lark(grammar))
        except Exception as fault:  # its GBNF reader raises the plain class
            raise RequestError(f"{param}: {fault!s:.300}", param) from fault
    return _with_word_lists_as_terminals(grammar)


def _with_word_lists_as_terminals(lark: str) -> str:
    """Each word would be a terminal of its own, and the compiler's time grows with their square."""
    if "%lark" in lark:  # a nested grammar would not see the terminal
        return lark
    definitions: list[str] = []

    def named(found: re.Match[str]) -> str:
        words = found["words"] or ""
        if words.count("|") < _MANY_OPTIONS:
            return found[0]
        name = f"STATEROOM_WORDS_{len(definitions)}"
        definitions.append(f"{name}: {words.removesuffix('|').strip()}")
        return f"| {name} |"

    return "\n".join([_LITERAL_OPTIONS.sub(named, lark), *definitions])
