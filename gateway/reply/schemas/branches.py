"""The ways to fit a schema. A branch has one type, and no choice at its own level.

What it asks of a value within it is a conjunction: nodes that must all hold. That is expanded only
when it is needed, so a schema may refer to itself.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from gateway.reply.schemas.losses import Loss
from gateway.reply.schemas.nodes import Node

Scalar = str | int | float | bool | None
Bound = tuple[float, bool]  # a number, and whether it is itself allowed
UNLIMITED = math.inf


@dataclass(frozen=True)
class Complement:
    """Holds where the conjunction does not."""

    of: "Conjunction"
    loss: Loss  # in case no grammar can say that


Conjunction = tuple[Node | Complement, ...]
NEVER: Conjunction = (Complement((), Loss("", "", "")),)


@dataclass(frozen=True, kw_only=True)
class _Branch:
    losses: tuple[Loss, ...] = field(default=(), compare=False)
    sources: tuple[Node, ...] = field(default=(), compare=False)  # the nodes that it came from

    def losing(self, *losses: Loss) -> Self:
        return replace(self, losses=joined(self.losses, losses)) if losses else self

    def blame(self, keywords: Iterable[str], reason: str) -> list[Loss]:
        """A loss for each place that gave it one of the keywords."""
        return [
            node.loss(keyword, reason)
            for keyword in keywords
            for node in self.sources
            if keyword in node.keywords
        ]


@dataclass(frozen=True)
class Constants(_Branch):
    type: str  # "string", "number", "boolean" or "null"
    values: tuple[Scalar, ...]


@dataclass(frozen=True)
class Text(_Branch):
    type = "string"
    least: int = 0
    most: float = UNLIMITED
    patterns: tuple[str, ...] = ()  # each for the whole string
    formats: tuple[str, ...] = ()
    excluded: tuple[str, ...] = ()

    @property
    def all_patterns(self) -> tuple[str, ...]:
        return (*self.patterns, _any_but(self.excluded)) if self.excluded else self.patterns


@dataclass(frozen=True)
class Number(_Branch):
    type = "number"
    is_integer: bool = False
    lower: Bound = (-math.inf, False)
    upper: Bound = (math.inf, False)
    multiples: tuple[float, ...] = ()


@dataclass(frozen=True)
class Array(_Branch):
    type = "array"
    least: int = 0
    most: float = UNLIMITED
    prefix: tuple[Conjunction, ...] = ()
    rest: Conjunction = ()
    is_unique: bool = False

    def item(self, index: int) -> Conjunction:
        return self.prefix[index] if index < len(self.prefix) else self.rest


@dataclass(frozen=True)
class KeyRule:
    """What one schema asks of the value of a key that its `properties` lack."""

    by_pattern: tuple[tuple[str, Node], ...]
    otherwise: Conjunction


@dataclass(frozen=True)
class Object(_Branch):
    type = "object"
    least: int = 0
    most: float = UNLIMITED
    properties: Mapping[str, Conjunction] = field(default_factory=dict)  # has every required key
    required: tuple[str, ...] = ()
    rules: tuple[KeyRule, ...] = ()  # for all other keys
    names: Conjunction = ()
    listed: tuple[str, ...] | None = None  # the keys of `properties`, if a schema has that keyword

    @property
    def speaks_of_other_keys(self) -> bool:
        return any(rule.otherwise for rule in self.rules)

    @property
    def invented_keys(self) -> dict[str, Loss]:
        """Keys that it needs only so as to give them a wrong value, and so miss another schema."""
        unlisted = [key for key in self.required if key not in (self.listed or ())]
        return {
            key: part.loss
            for key in unlisted
            for part in self.properties[key]
            if isinstance(part, Complement)
        }


Branch = Constants | Text | Number | Array | Object


def joined(*parts: Iterable[Any]) -> tuple[Any, ...]:
    """In their order, each once."""
    return tuple(dict.fromkeys(item for part in parts for item in part))


def constants(values: Iterable[Scalar]) -> list[Constants]:
    by_type: dict[str, list[Scalar]] = {}
    for value in values:
        by_type.setdefault(_type_of(value), []).append(value)
    return [Constants(name, joined(members)) for name, members in by_type.items()]


def anything() -> list[Branch]:
    return [Text(), Number(), *constants([True, False, None]), Array(), Object()]


def _any_but(texts: Sequence[str]) -> str:
    """Any other string leaves them after some start that they share, or ends there too early."""
    followers: dict[str, set[str]] = {text: set() for text in texts}
    for text in texts:
        for end, character in enumerate(text):
            followers.setdefault(text[:end], set()).add(character)
    options = []
    for start, characters in followers.items():
        other = f"[^{_escaped(sorted(characters))}]" if characters else "."
        options.append(f"{_escaped(start)}({other}.*){'' if start in texts else '?'}")
    return f"(?s:{'|'.join(options)})"


def _escaped(characters: Iterable[str]) -> str:
    return "".join(f"\\x{{{ord(character):x}}}" for character in characters)


def _type_of(value: Scalar) -> str:
    if value is None:
        return "null"
    if isinstance(value, bool):
        return "boolean"
    return "string" if isinstance(value, str) else "number"
