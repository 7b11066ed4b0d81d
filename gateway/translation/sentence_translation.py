"""Translates one sentence so that each of its marks comes back exactly once.

The work is a generator: it yields the texts that it needs translated, and is sent the replies.
A sentence goes to the model whole, with stand-ins of one style and then of another. Only if the
model loses those is it translated in pieces, around its marks.
"""

import re
from collections.abc import Generator, Sequence
from typing import NamedTuple, TypeVar

import regex
from rich.cells import cell_len

from gateway.errors import quoted
from gateway.translation.alignment import Alignment, NoPlaceError, Pair, outline
from gateway.translation.documents.segments import (
    Anchor,
    Inline,
    Kept,
    Opening,
    has_letters,
    merged,
    source_of,
    stripped,
)
from gateway.translation.groups import grouped, ungrouped
from gateway.translation.replies import Reply, cleaned
from gateway.translation.segmenting import trimmed
from gateway.translation.spacing import UNSPACED_LETTER
from gateway.translation.stand_ins import MOST_STAND_INS, STYLES, StandIns

MOST_PAIRS = 12  # in one sentence
SHORTEST_SHARE = 1 / 3  # of its source's width; a translation that is shorter has lost words
ENOUGH_TO_JUDGE = 40  # columns

_UNSPACED = regex.compile(UNSPACED_LETTER)

Result = TypeVar("Result")
Asking = Generator[Sequence[str], Sequence[Reply], Result]


class Translated(NamedTuple):
    inlines: Sequence[Inline]
    problems: Sequence[str] = ()


def translate_sentence(sentence: Sequence[Inline]) -> Asking[Translated]:
    sentence = grouped(sentence)
    kept = sum(isinstance(inline, Kept) for inline in sentence)
    pairs = sum(isinstance(inline, Opening) for inline in sentence)
    if kept > MOST_STAND_INS or pairs > MOST_PAIRS:
        return (yield from _in_pieces(sentence, "there is too much markup for one sentence"))

    for style in STYLES:
        stand_ins = StandIns(sentence, style)
        if len(stand_ins.marks) < kept:  # the text itself has all of this style's names
            continue
        source = stand_ins.encode(sentence)
        (reply,) = yield [source]
        if reply.text == cleaned(source):
            return Translated(sentence)
        if not kept and not reply.text:
            return Translated(sentence, ["the model gave no translation, so the original is kept"])
        if not kept or _is_sound(reply, source, stand_ins):
            return (yield from _with_marks(sentence, source, reply, stand_ins))
        if reply.is_cut_by_request:
            return Translated(sentence, [*reply.problems, "the original is kept"])
    lost = ", ".join(quoted(inline.source) for inline in sentence if isinstance(inline, Kept))
    return (yield from _in_pieces(sentence, f"the model did not carry {lost} through"))


def _is_sound(reply: Reply, source: str, stand_ins: StandIns) -> bool:
    """Small models also keep the stand-ins and drop the words."""
    words = stand_ins.without_names(reply.text)
    has_words = has_letters(words) and not _is_too_short(words, stand_ins.without_names(source))
    return has_words and stand_ins.survive_in(reply.text) and not reply.is_cut


def _is_too_short(translation: str, source: str) -> bool:
    return cell_len(translation) < SHORTEST_SHARE * cell_len(source)


def _is_too_long(translation: str, source: str) -> bool:
    return cell_len(translation) > cell_len(source) / SHORTEST_SHARE + ENOUGH_TO_JUDGE


def _with_marks(
    sentence: Sequence[Inline], source: str, reply: Reply, stand_ins: StandIns
) -> Asking[Translated]:
    problems = list(reply.problems)
    if len(source) >= ENOUGH_TO_JUDGE and _is_too_short(reply.text, source) and not reply.is_cut:
        problems.append("the translation is so short that words must be missing")
    if _is_too_long(reply.text, source) and not reply.is_cut:
        problems.append("the translation is so long that the model must have added to it")
    whole = outline(sentence, stand_ins)
    if not whole.pairs and not whole.anchors:
        return Translated(stand_ins.decode(reply.text), problems)

    alignment = Alignment(source, reply.text, stand_ins)
    yield from _find_renderings(whole, source, alignment)
    try:
        translation = alignment.marked(whole)
    except NoPlaceError:
        return (yield from _in_pieces(sentence, "the markup has no place in the translation"))
    if _anchors(translation) != _anchors(sentence):
        return (yield from _in_pieces(sentence, "the translation would reorder the markup"))
    for pair in alignment.guessed:
        text = source_of(stand_ins.decode(source[pair.start : pair.end]))
        problems.append(f"the markup around {quoted(text)} may be on the wrong words")
    return Translated(translation, problems)


def _find_renderings(whole: Pair, source: str, alignment: Alignment) -> Asking[None]:
    """First each pair's text by itself, and then in brackets within its sentence."""
    pairs = list(whole.descendants())
    replies = yield [source[pair.start : pair.end].strip() for pair in pairs]
    for pair, reply in zip(pairs, replies, strict=True):
        pair.renderings.append(reply.text)

    left, right = "[]" if "(" in source else "()"
    missing = [pair for pair in pairs if not alignment.is_sure_of(pair)]
    replies = yield [_bracketed(source, pair, left, right) for pair in missing]
    for pair, reply in zip(missing, replies, strict=True):
        found = re.findall(rf"\{left}([^{right}]+)\{right}", reply.text)
        if len(found) == 1:
            pair.renderings += found


def _bracketed(source: str, pair: Pair, left: str, right: str) -> str:
    text = source[pair.start : pair.end]
    marked = text.replace(text.strip(), left + text.strip() + right, 1)
    return source[: pair.start] + marked + source[pair.end :]


def _anchors(inlines: Sequence[Inline]) -> list[Inline]:
    return [inline for inline in ungrouped(inlines) if isinstance(inline, Anchor)]


def _in_pieces(sentence: Sequence[Inline], cause: str) -> Asking[Translated]:
    """Every mark stays where it is."""
    parts = [part for inline in sentence for part in trimmed([inline])]
    sources = [source_of(part.inlines) for part in parts if part.is_sentence]
    replies = iter((yield sources))
    translation: list[Inline] = []
    problems = [f"{cause}, so the text between the marks was translated piece by piece"]
    for part in parts:
        if not part.is_sentence:
            translation += part.inlines
            continue
        source = source_of(part.inlines)
        reply = next(replies)
        problems += reply.problems
        if not reply.text:
            problems.append(f"the model gave no translation of {quoted(source)}, so it is kept")
        is_new = reply.text not in ("", cleaned(source))
        translation.append(_spaced(reply.text, source) if is_new else source)
    translation = merged(translation)
    if translation == list(sentence):
        return Translated(sentence, problems[1:])
    return Translated(stripped(translation, " "), problems)


def _spaced(translation: str, source: str) -> str:
    """Chinese has no space between a word and a mark, and its translation needs one."""
    if _UNSPACED.match(source[0]) and not _UNSPACED.match(translation[0]):
        translation = f" {translation}"
    if _UNSPACED.match(source[-1]) and not _UNSPACED.match(translation[-1]):
        translation = f"{translation} "
    return translation
