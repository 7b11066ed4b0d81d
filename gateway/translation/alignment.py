"""Puts a sentence's pairs and anchors into its translation, which was made without them.

A model translates best, and loses nothing, when it sees no markup. So the text of a pair is
translated a second time by itself, and the pair goes around the words that look most like that.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import regex

from gateway.translation.documents.segments import Anchor, Closing, Inline, Mark, Opening, merged
from gateway.translation.spacing import SPACED_LETTER, UNSPACED_LETTER
from gateway.translation.stand_ins import StandIns

ALIKE = 0.5  # the likeness at which words are taken for a pair's text
SURE = 0.8  # and that at which no other rendering of it is looked for
DISTANCE_WEIGHT = 0.2  # of two runs of words that are as alike, the nearer to the source's wins
LENGTH_SLACK = 3  # words
# How far an anchor goes out of its way to follow a comma, as a share of the sentence.
CLAUSE_BONUS = 0.08
SAME_CLAUSE_BONUS = 0.25  # if it followed one in the source

_GAP = regex.compile(rf" +(?![:;!?»])|(?<={UNSPACED_LETTER}|[、。，！？])(?={UNSPACED_LETTER})")
_PUNCTUATION_AFTER = regex.compile(r"(?:\s?[:;!?»]|[^\w\s])*")
_PUNCTUATION_BEFORE = regex.compile(r"(?:«\s|[^\w\s])*", regex.REVERSE)


@dataclass(eq=False)
class Pair:
    """Or the whole sentence, which has no marks of its own. Offsets are in the source's text."""

    start: int
    end: int = 0
    marks: list[Mark] = field(default_factory=list)
    pairs: list["Pair"] = field(default_factory=list)
    anchors: list[tuple[int, Mark]] = field(default_factory=list)
    renderings: list[str] = field(default_factory=list)  # what its text may have become

    def descendants(self) -> Iterator["Pair"]:
        for pair in self.pairs:
            yield pair
            yield from pair.descendants()


class Stretch(NamedTuple):
    start: int
    end: int

    def overlaps(self, other: "Stretch") -> bool:
        return self.start < other.end and other.start < self.end


class Candidate(NamedTuple):
    score: float
    likeness: float
    stretch: Stretch


class NoPlaceError(Exception):
    """The translation has no run of words that a pair could go around."""


def outline(sentence: Sequence[Inline], stand_ins: StandIns) -> Pair:
    path = [Pair(0)]
    offset = 0
    for inline in sentence:
        if isinstance(inline, Opening):
            path.append(Pair(offset, marks=[inline]))
            path[-2].pairs.append(path[-1])
        elif isinstance(inline, Closing):
            path[-1].marks.append(inline)
            path.pop().end = offset
        elif isinstance(inline, Anchor):
            path[-1].anchors.append((offset, inline))
        else:
            offset += len(stand_ins.encode([inline]))
    path[0].end = offset
    return path[0]


class Alignment:
    def __init__(self, source: str, translation: str, stand_ins: StandIns) -> None:
        self.guessed: list[Pair] = []  # placed only by where they stood in the source
        self._source = source
        self._translation = translation
        self._stand_ins = stand_ins
        name = stand_ins.pattern.pattern
        self._word = regex.compile(
            rf"{name}|(?={UNSPACED_LETTER})\X|(?:(?!{name}){SPACED_LETTER})+"
        )
        self._words = [Stretch(*word.span()) for word in self._word.finditer(translation)]

    def is_sure_of(self, pair: Pair) -> bool:
        whole = Stretch(0, len(self._translation))
        best = self._best(pair, whole, [])
        return best is not None and best.likeness >= SURE

    def marked(self, sentence: Pair) -> list[Inline]:
        return merged(self._filled(sentence, Stretch(0, len(self._translation))))

    def _filled(self, parent: Pair, room: Stretch) -> Iterator[Inline]:
        places = self._places(parent, room)
        anchors = self._anchor_places(parent, room, list(places.values()))
        inserts: list[tuple[Stretch, Pair | Mark]] = [*anchors]
        inserts += [(stretch, pair) for pair, stretch in places.items()]
        done = room.start
        for stretch, insert in sorted(inserts, key=lambda each: each[0]):
            yield from self._stand_ins.decode(self._translation[done : stretch.start])
            if isinstance(insert, Pair):
                opening, closing = insert.marks
                yield from [opening, *self._filled(insert, stretch), closing]
            else:
                yield insert
            done = stretch.end
        yield from self._stand_ins.decode(self._translation[done : room.end])

    def _places(self, parent: Pair, room: Stretch) -> dict[Pair, Stretch]:
        """The surest pair chooses first."""

        def sureness(pair: Pair) -> float:
            best = self._best(pair, room, [])
            return best.score if best else 0

        places: dict[Pair, Stretch] = {}
        for pair in sorted(parent.pairs, key=sureness, reverse=True):
            taken = list(places.values())
            best = self._best(pair, room, taken)
            if best is None:
                raise NoPlaceError
            if best.likeness < ALIKE:
                self.guessed.append(pair)
            places[pair] = self._with_punctuation(pair, best.stretch, room, taken)
        return places

    def _best(self, pair: Pair, room: Stretch, taken: Sequence[Stretch]) -> Candidate | None:
        text = self._source[pair.start : pair.end]
        names = self._names_in(text)
        renderings = [_trigrams(rendering) for rendering in (text, *pair.renderings)]
        candidates = []
        for stretch in self._runs_of_words(pair, room):
            run = self._translation[stretch.start : stretch.end]
            if self._names_in(run) != names or any(map(stretch.overlaps, taken)):
                continue
            trigrams = _trigrams(run)
            likeness = max(_dice(trigrams, rendering) for rendering in renderings)
            distance = self._distance(pair.start, stretch.start)
            distance += self._distance(pair.end, stretch.end)
            evidence = likeness if likeness >= ALIKE else likeness * DISTANCE_WEIGHT / 2
            candidates.append(Candidate(evidence - DISTANCE_WEIGHT * distance, likeness, stretch))
        return max(candidates, default=None)

    def _runs_of_words(self, pair: Pair, room: Stretch) -> Iterator[Stretch]:
        """Those that are about as long as one of the pair's texts."""
        words = [word for word in self._words if room.start <= word.start and word.end <= room.end]
        lengths: set[int] = set()
        for text in (self._source[pair.start : pair.end], *pair.renderings):
            length = len(self._word.findall(text))
            lengths.update(range(max(length - LENGTH_SLACK, 1), length + LENGTH_SLACK + 1))
        for length in lengths:
            for first, last in zip(words, words[length - 1 :], strict=False):
                yield Stretch(first.start, last.end)

    def _with_punctuation(
        self, pair: Pair, words: Stretch, room: Stretch, taken: Sequence[Stretch]
    ) -> Stretch:
        """Where the source has punctuation inside the pair's edge, as in **Note:**."""
        text = self._source[pair.start : pair.end].strip()
        start, end = words
        floor = max([room.start, *(other.end for other in taken if other.end <= start)])
        ceiling = min([room.end, *(other.start for other in taken if other.start >= end)])
        if not text[0].isalnum():
            before = _PUNCTUATION_BEFORE.match(self._translation, floor, start)
            start = before.start() if before else start
        if not text[-1].isalnum():
            after = _PUNCTUATION_AFTER.match(self._translation, end, ceiling)
            end = after.end() if after else end
        return Stretch(start, end)

    def _anchor_places(
        self, parent: Pair, room: Stretch, taken: Sequence[Stretch]
    ) -> Iterator[tuple[Stretch, Mark]]:
        """Each takes a gap between words, and leaves one for each that follows, if it can."""
        gaps = [Stretch(*gap.span()) for gap in _GAP.finditer(self._translation, *room)]
        gaps = [gap for gap in gaps if not any(map(gap.overlaps, taken))]
        offsets = sorted(
            {offset for offset, _ in parent.anchors if self._is_inside(offset, parent)}
        )
        chosen = {}
        for index, offset in enumerate(offsets):
            later = len(offsets) - index - 1
            choices = gaps[: max(len(gaps) - later, 1)]
            if choices:
                gap = min(choices, key=lambda gap: self._misfit(offset, gap))
                gaps = gaps[gaps.index(gap) + 1 :]
                chosen[offset] = gap.end if self._source[offset - 1] == " " else gap.start

        last_word = max([room.start, *(word.end for word in self._words if word.end <= room.end)])
        last_word = max([last_word, *(stretch.end for stretch in taken), *chosen.values()])
        for offset, anchor in parent.anchors:
            if not self._source[parent.start : offset].strip():
                position = room.start
            elif not self._source[offset : parent.end].strip():
                position = room.end
            else:
                position = chosen.get(offset, last_word)
            yield Stretch(position, position), anchor

    def _is_inside(self, offset: int, parent: Pair) -> bool:
        """Whether there is text before it, and words after it."""
        has_words_after = self._word.search(self._source, offset, parent.end)
        return bool(self._source[parent.start : offset].strip() and has_words_after)

    def _misfit(self, offset: int, gap: Stretch) -> float:
        after_clause = not self._source[:offset].rstrip()[-1].isalnum()
        ends_clause = not self._translation[gap.start - 1].isalnum()
        distance = self._distance(offset, gap.start)
        if not ends_clause:
            return distance
        return distance - (SAME_CLAUSE_BONUS if after_clause else CLAUSE_BONUS)

    def _distance(self, in_source: int, in_translation: int) -> float:
        return abs(in_source / len(self._source) - in_translation / len(self._translation))

    def _names_in(self, text: str) -> set[str]:
        return set(self._stand_ins.pattern.findall(text)) & self._stand_ins.marks.keys()


def _trigrams(text: str) -> set[str]:
    words = regex.findall(rf"{UNSPACED_LETTER}|{SPACED_LETTER}+", text.casefold())
    padded = [f" {word} " for word in words]
    return {word[index : index + 3] for word in padded for index in range(len(word) - 2)}


def _dice(one: set[str], other: set[str]) -> float:
    return 2 * len(one & other) / (len(one) + len(other) or 1)
