"""Makes a segment of each stretch of a paragraph between tabs and breaks.

The commonest formatting of a stretch, or of a link in it, needs no marks. Each other gets a pair.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from gateway.translation.documents.docx.names import local_name
from gateway.translation.documents.docx.pieces import (
    HYPHENS,
    Atom,
    Leaf,
    Paragraph,
    Piece,
    Role,
    Text,
)
from gateway.translation.documents.segments import (
    Anchor,
    Closing,
    Inline,
    Kept,
    Mark,
    Opening,
    has_letters,
    merged,
)

_MARKS = {Role.KEPT: Kept, Role.ANCHOR: Anchor, Role.OPENING: Opening, Role.CLOSING: Closing}
# Word shows a line end in a text as a space, and a soft hyphen not at all.
_AS_SHOWN = str.maketrans({"\n": " ", "\r": " ", HYPHENS["softHyphen"]: None})


class Phrase:
    def __init__(self, paragraph: Paragraph, start: int, end: int) -> None:
        self.paragraph = paragraph
        self._start = start
        self._end = end
        self._atoms: dict[Mark, list[Atom]] = {}
        # The formatting of text directly inside a pair, by its opening.
        self._formats: dict[Mark, Text] = {}
        pieces = _with_code_kept(paragraph.pieces[start:end])
        self.inlines: list[Inline] = []
        if any(_is_prose(piece.text) for piece in pieces):
            self._read(pieces)

    def replace(self, translation: Sequence[Inline]) -> None:
        atoms: list[Atom] = []
        formats = [self._base]
        for inline in translation:
            if isinstance(inline, str):
                atoms.append(replace(formats[-1], text=inline))
                continue
            atoms += self._atoms.get(inline, ())
            if isinstance(inline, Opening):
                formats.append(self._formats.get(inline, formats[-1]))
            elif isinstance(inline, Closing):
                formats.pop()
        self.paragraph.replacements[self._start] = (self._end, atoms)

    def _read(self, pieces: Sequence[Piece]) -> None:
        """Pairs are read from the inside out, each once, so that no depth needs recursion."""
        openings: list[Mark] = []
        texts: list[list[_Placed]] = [[]]  # of each open pair
        slots: list[list[Inline]] = []
        for piece in pieces:
            if piece.text:
                slots.append([piece.text.text.translate(_AS_SHOWN)])
                texts[-1].append(_Placed(piece.text, slots[-1]))
                continue
            mark = _MARKS[piece.role](_label(piece))
            self._atoms[mark] = piece.atoms
            slots.append([mark])
            if piece.role is Role.OPENING:
                openings.append(mark)
                texts.append([])
            elif piece.role is Role.CLOSING:
                opening = openings.pop()
                if inner := texts.pop():
                    self._formats[opening] = self._mark_formats(inner)
        first_text = next(piece.text for piece in pieces if piece.text)
        self._base = self._mark_formats(texts[0]) if texts[0] else first_text
        self.inlines = merged(inline for slot in slots for inline in slot)

    def _mark_formats(self, texts: Sequence["_Placed"]) -> Text:
        """Puts a pair around each stretch that differs from the usual look, and gives that one."""
        # A bold space looks like any other, but an underlined one does not.
        spaces_count = any(each.text.look.shows_on_spaces for each in texts)
        seen = [each for each in texts if spaces_count or each.text.text.strip()]
        stretches = [list(group) for _, group in groupby(seen, lambda each: each.text.look)]
        if not stretches:
            return texts[0].text
        counts = Counter(stretch[0].text.look for stretch in stretches)
        firsts = (stretch[0].text for stretch in stretches)
        usual = max(firsts, key=lambda text: (counts[text.look], -len(text.look.properties)))
        for stretch in stretches:
            if stretch[0].text.look != usual.look:
                opening = Opening("")
                self._formats[opening] = stretch[0].text
                stretch[0].inlines.insert(0, opening)
                stretch[-1].inlines.append(Closing(""))
        return usual


@dataclass(frozen=True, slots=True)
class _Placed:
    text: Text
    inlines: list[Inline]  # what stands for it in the segment


def phrases(paragraph: Paragraph) -> list[Phrase]:
    _break_crossed_pairs(paragraph.pieces)
    found = (Phrase(paragraph, start, end) for start, end in _stretches(paragraph.pieces))
    return [phrase for phrase in found if phrase.inlines]


def _break_crossed_pairs(pieces: Sequence[Piece]) -> None:
    """The ends of a link with a tab in it, or of a field with no partner here, become edges."""
    opened: list[Piece] = []
    for piece in pieces:
        if piece.role is Role.OPENING:
            opened.append(piece)
        elif piece.role is Role.CLOSING and opened and opened[-1].owner is piece.owner:
            opened.pop()
        elif piece.role in (Role.CLOSING, Role.EDGE):
            for broken in (*opened, piece):
                broken.role = Role.EDGE
            opened.clear()
    for broken in opened:
        broken.role = Role.EDGE


def _stretches(pieces: Sequence[Piece]) -> Iterator[tuple[int, int]]:
    start = 0
    for is_edge, group in groupby(pieces, lambda piece: piece.role is Role.EDGE):
        end = start + len(list(group))
        if not is_edge:
            yield start, end
        start = end


def _with_code_kept(pieces: Sequence[Piece]) -> list[Piece]:
    """A monospaced font means code only beside another font: some documents have no other."""
    has_other_font = any(
        piece.text and _is_prose(piece.text) and not piece.text.look.is_monospace
        for piece in pieces
    )

    def is_code(piece: Piece) -> bool:
        look = piece.text.look if piece.text else None
        return look is not None and (look.is_code or (look.is_monospace and has_other_font))

    result: list[Piece] = []
    for found_code, group in groupby(pieces, is_code):
        stretch = list(group)
        if found_code:
            result += _as_code([piece.text for piece in stretch if piece.text])
        else:
            result += stretch
    return result


def _as_code(texts: list[Text]) -> Iterator[Piece]:
    """The spaces at its ends stay text, or it would run into the words beside it."""
    words = [
        replace(text, text=word) for text in texts for word in re.findall(r" +|[^ ]+", text.text)
    ]
    code = [index for index, word in enumerate(words) if word.text.strip(" ")]
    start = code[0] if code else len(words)
    end = code[-1] + 1 if code else len(words)
    yield from (Piece(Role.TEXT, [word]) for word in words[:start])
    if code:
        yield Piece(Role.KEPT, [*words[start:end]])
    yield from (Piece(Role.TEXT, [word]) for word in words[end:])


def _label(piece: Piece) -> str:
    """How a warning names its mark."""
    text = "".join(atom.text for atom in piece.atoms if isinstance(atom, Text))
    first = piece.atoms[0]
    return f"<{local_name(first.element)}>" if isinstance(first, Leaf) and not text else text


def _is_prose(text: Text | None) -> bool:
    return text is not None and has_letters(text.text)
