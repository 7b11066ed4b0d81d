"""A paragraph as a flat list, from which its XML can be built again in any order of words."""

from dataclasses import dataclass, field
from enum import Enum, auto

from gateway.translation.documents.docx.names import Element
from gateway.translation.documents.docx.styles import Look

# Word writes these two as elements.
HYPHENS = {"noBreakHyphen": "\u2011", "softHyphen": "\u00ad"}


@dataclass(frozen=True, slots=True)
class Text:
    text: str
    run: Element  # whose formatting it has
    look: Look


@dataclass(frozen=True, slots=True)
class Leaf:
    """An element that is moved whole: a drawing, a bookmark, an equation."""

    element: Element
    run: Element | None = None  # if it stood in one


@dataclass(frozen=True, slots=True)
class Enter:
    """The start of an element that holds runs: a link, an insertion, a content control."""

    element: Element
    content: Element  # the runs' parent


@dataclass(frozen=True, slots=True)
class Leave:
    pass


Atom = Text | Leaf | Enter | Leave


class Role(Enum):
    TEXT = auto()
    KEPT = auto()
    ANCHOR = auto()
    OPENING = auto()
    CLOSING = auto()
    EDGE = auto()  # no sentence runs across it


@dataclass(slots=True)
class Piece:
    """Atoms that stay together. A text is a single `Text`."""

    role: Role
    atoms: list[Atom]
    owner: object = None  # the same for an opening and its closing

    @property
    def text(self) -> Text | None:
        first = self.atoms[0]
        return first if self.role is Role.TEXT and isinstance(first, Text) else None


@dataclass(slots=True, eq=False)
class Paragraph:
    element: Element
    pieces: list[Piece]
    # Translations: for the index of a first piece, the index after the last, and the new atoms.
    replacements: dict[int, tuple[int, list[Atom]]] = field(default_factory=dict)
