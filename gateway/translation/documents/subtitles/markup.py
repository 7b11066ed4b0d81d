"""The tags and entities in a cue's text, and how text is written so that it makes none."""

import html
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from gateway.translation.documents.segments import Anchor, Inline, Kept, Mark, merged
from gateway.translation.documents.tag_pairs import ENTITY, Tag, paired
from gateway.translation.protected import protect

TAG = (
    r"<rt>[^<>]*+(?:</rt>)?"  # a reading belongs to the letters of the source
    r"|</?[A-Za-z][^<>\r\n]*+>|<\d[\d:.]*+>|\{(?:\\|[A-Za-z]:)[^{}\r\n]*+\}|&(?:lrm|rlm);"
)
_TAG = re.compile(f"({TAG})")
KARAOKE = re.compile(r"<\d[\d:.]*+>|\{\\[kK]")
# Lenient parsers take any line with two times for a timing.
_TIME = re.compile(r"(?<!\d)(?:\d++:\d\d?:\d\d?[.,]\d++|\d++:\d\d[.,]\d\d++)")
_SPECIAL = re.compile(
    rf"({ENTITY}|{_TIME.pattern}|\\[Nnh]|\{{[^{{}}]*+\}}|(?:-{{1,2}})?>++|<++3?|[{{}}\\])"
)


@dataclass(frozen=True)
class Markup:
    escapes: Mapping[int, str | int]
    has_entities: bool

    def read(self, text: str) -> list[Inline]:
        inlines: list[Inline] = []
        # Karaoke has tags around each word, which as pairs would leave no sentence to translate.
        is_karaoke = bool(KARAOKE.search(text))
        for index, piece in enumerate(_TAG.split(text)):
            if index % 2 == 0:
                inlines += self._read_text(piece)
            elif is_karaoke or piece.startswith(("<rt>", "{", "&")):
                inlines.append(Anchor(piece))
            else:
                inlines.append(Tag(piece))
        return merged(paired(inlines))

    def write(self, line: Sequence[Inline]) -> str:
        pieces = [""]
        for inline in line:
            if isinstance(inline, Mark):
                piece = inline.source
            else:
                piece = inline.translate(self.escapes)
                piece = _TIME.sub(lambda time: time[0].replace(":", "∶"), piece)
            if _would_fuse(pieces[-1], piece):
                pieces.append(" ")
            pieces.append(piece)
        return "".join(pieces)

    def _read_text(self, text: str) -> Iterator[Inline]:
        for inline in protect(text):
            if isinstance(inline, Mark):
                yield inline
                continue
            for index, piece in enumerate(_SPECIAL.split(inline)):
                yield self._read_special(piece) if index % 2 else piece

    def _read_special(self, source: str) -> Inline:
        """An entity is text if it is part of a word, or if it will be written as it was."""
        character = html.unescape(source)
        if character != source and (character.isalpha() or character in "'’\""):
            return character
        if self.has_entities and character.translate(self.escapes) == source != character:
            return character
        return Kept(source)


def enclosed_in(line: str) -> list[str]:
    """All that has the brackets of a tag or an override."""
    return re.findall(r"<[^<>]*+>|\{[^{}]*+\}", line)


def _would_fuse(left: str, right: str) -> bool:
    """A bare bracket of the source must not become part of a tag or an arrow."""
    if left.endswith("<"):
        return not right.startswith(" ")
    return left.endswith("-") and right.startswith((">", "->"))
