"""The rules of one grammar in llguidance's Lark, as they are collected.

llguidance's lexer is greedy and never goes back. So a whole pattern is one terminal, and free text
includes the tag that ends it.
"""

import json
from collections.abc import Iterable, Sequence
from itertools import count

from gateway.reply.patterns import Gap, Part, Word, parts, split_at_trigger

ANY = "/(?s:.*)/"
NOTHING = '""'
# Enough for indented JSON, and bounded, so that a model cannot lose itself in white space.
GAP = r"/[ \t\n]{1,2}|\r?\n[ \t]{0,32}/?"


class Rules:
    def __init__(self) -> None:
        self._lines: list[str] = []
        self._names: dict[tuple[str, str], str] = {}
        self._numbers = count()

    def lark(self, start: str) -> str:
        return "\n".join([f"start: {start}", *self._lines])

    def reserve(self) -> str:
        """A name for a rule that refers to itself."""
        return f"rule{next(self._numbers)}"

    def define(self, name: str, body: str) -> None:
        self._lines.append(f"{name}: {body}")

    def rule(self, body: str) -> str:
        return self._named("rule", body)

    def terminal(self, body: str) -> str:
        return self._named("TERMINAL", body)

    def up_to(self, tag: str, text: str = ANY) -> str:
        """The text, and the first occurrence of the tag."""
        return self.shortest(f"{text} {exact(tag)}")

    def up_to_pattern(self, pattern: str, text: str) -> str:
        """The text, and the first occurrence of the whole pattern."""
        trigger, rest = split_at_trigger(pattern)
        # The parser finds the pattern whatever the width of its gaps, so the grammar must too.
        spelt = [r"/\s*/" if part == Gap() else _part(part) for part in parts(rest)]
        return self.shortest(" ".join([text, exact(trigger), *spelt]))

    def shortest(self, terminal: str) -> str:
        """It ends as soon as it can."""
        return self._named("lazy", terminal, attributes="[lazy]")

    def pattern(self, pattern: str, **slots: str) -> str:
        return self.sequence(parts(pattern, **slots))

    def sequence(self, sequence: Sequence[Part]) -> str:
        if all(isinstance(part, Gap) for part in sequence):
            return GAP if sequence else NOTHING
        return self.terminal(spelling(sequence))

    def _named(self, prefix: str, body: str, attributes: str = "") -> str:
        if (prefix, body) not in self._names:
            name = f"{prefix}{next(self._numbers)}"
            self._names[prefix, body] = name
            self.define(name + attributes, body)
        return self._names[prefix, body]


def spelling(sequence: Sequence[Part]) -> str:
    """The parts, for use within a terminal."""
    return " ".join(map(_part, sequence))


def exact(text: str) -> str:
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")


def regex(expression: str, ascii_classes: str = "d") -> str:
    from llguidance import regex_to_lark  # a server loads it only when it first needs a grammar

    return f"/{regex_to_lark(expression, ascii_classes)}/"


def either(options: Iterable[str]) -> str:
    return f"({' | '.join(dict.fromkeys(options))})"


def containing(tags: Iterable[str]) -> str:
    return f"({ANY} {either(map(exact, tags))} {ANY})"


def _part(part: Part) -> str:
    if isinstance(part, Gap):
        return GAP
    if isinstance(part, Word):
        return regex(f"{part.characters}{{1,{part.longest}}}")
    return exact(part)
