"""What a grammar is written from. Every branch has a value that fits, so none is a dead end."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from gateway.reply.schemas.branches import UNLIMITED, Constants, Number, Text
from gateway.reply.schemas.losses import Loss

MOST_COUNTED = 48  # keys or unique items that a grammar can both tell apart and count


@dataclass(eq=False)
class Shape:
    """A value fits any one of the branches. A shape may hold itself."""

    branches: "list[ShapeBranch]" = field(default_factory=list)

    @property
    def strings(self) -> list[Text | Constants]:
        scalars = [branch for branch in self.branches if isinstance(branch, Text | Constants)]
        return [branch for branch in scalars if branch.type == "string"]

    @property
    def non_strings(self) -> "list[ShapeBranch]":
        return [branch for branch in self.branches if branch.type != "string"]

    @property
    def objects(self) -> "list[ObjectShape]":
        return [branch for branch in self.branches if isinstance(branch, ObjectShape)]


@dataclass(eq=False)
class ArrayShape:
    type = "array"
    prefix: list[Shape]
    rest: Shape | None  # None if no item may follow the prefix
    least: int = 0
    most: float = UNLIMITED
    is_unique: bool = False  # then it has no prefix, and its items are a few constants
    losses: tuple[Loss, ...] = ()

    def inner(self) -> Iterator[Shape]:
        yield from self.prefix
        if self.rest:
            yield self.rest


@dataclass(frozen=True)
class Keys:
    """Undeclared keys: those that fit the text, and match none of the patterns `unlike`."""

    text: Text = field(default_factory=Text)
    unlike: tuple[str, ...] = ()


@dataclass(eq=False)
class ObjectShape:
    type = "object"
    members: dict[str, Shape]  # in the schema's order
    required: frozenset[str]
    others: list[tuple[Keys, Shape]]
    declared: frozenset[str]  # also those that may not be written
    # These count only the keys that are not required.
    least: int = 0
    most: float = UNLIMITED
    losses: tuple[Loss, ...] = ()

    def inner(self) -> Iterator[Shape]:
        yield from self.members.values()
        yield from (shape for _, shape in self.others)


ShapeBranch = Constants | Text | Number | ArrayShape | ObjectShape


@dataclass(frozen=True)
class Simplified:
    shape: Shape
    losses: Sequence[Loss]
    size: int  # in keys, or in what takes as much room


def reachable(root: Shape) -> list[Shape]:
    """The outer ones first."""
    shapes = [root]
    seen = {root}
    for shape in shapes:
        for branch in shape.branches:
            if isinstance(branch, ArrayShape | ObjectShape):
                new = [each for each in dict.fromkeys(branch.inner()) if each not in seen]
                seen.update(new)
                shapes += new
    return shapes
