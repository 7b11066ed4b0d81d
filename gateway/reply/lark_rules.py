"""The rules of one grammar in llguidance's Lark, as they are collected.

llguidance's lexer is greedy and never goes back. So a whole pattern is one terminal, and free text
includes the tag that ends it.
"""

import json
from collections.abc import Iterable, Sequence
from itertools import count

from llguidance import regex_to_lark

from gateway.reply.patterns import Gap, Part, Word, parts, split_at_trigger

ANY = "/(?s:.*)/"
NOTHING = '""'
# Enough for indented JSON, and bounded, so that a model cannot lose itself in white space.
GAP = r"/[ \t\n]{1,2}|\r?\n[ \t]{0,32}/?"
MOST_FLAGS = 64  # a rule's parameter has this many bits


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

    def in_any_order(
        self, required: Sequence[str], optional: Sequence[str], repeated: Sequence[str], comma: str
    ) -> str:
        """Each required item once, each optional one at most once, and the repeated at will."""
        flagged = [*required, *optional][:MOST_FLAGS]
        in_order = required[MOST_FLAGS:]
        repeated = [*repeated, *optional[max(MOST_FLAGS - len(required), 0) :]]
        if not flagged:
            if not repeated:
                return NOTHING
            return f"({either(repeated)} ({comma} {either(repeated)})*)?"

        # The parameter has a bit for each item that was written. The required have the lowest.
        item = self.reserve()
        rest = self.reserve()
        items = [
            f"{body} {rest}::set_bit({bit}) %if bit_clear({bit})"
            for bit, body in enumerate(flagged)
        ]
        items += [f"{body} {rest}::_" for body in repeated]
        stop = NOTHING
        if required:
            stop += f" %if is_ones([0:{len(required) - len(in_order)}])"
        go_on = f"{self.rule(comma)} {item}::_"
        if not repeated:  # else a comma could lead nowhere
            go_on += f" %if not(is_ones([0:{len(flagged)}]))"
        self.define(f"{item}::_", "\n    | ".join(items))
        self.define(f"{rest}::_", f"{stop}\n    | {go_on}")
        whole = self.rule(f" {comma} ".join([f"{item}::0x0", *in_order]))
        return whole if required else f"{whole}?"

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
