"""Deals a translation out over the passages of its run, and a passage's share over its lines."""

from collections.abc import Sequence
from itertools import chain

import regex

from gateway.translation.documents.segments import (
    Anchor,
    Closing,
    Inline,
    Kept,
    Opening,
    merged,
    stripped,
    text_of,
)

# A line starts with a word, since a dash would be a new speaker and a number a new cue.
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}]"
_BEFORE_WORD = regex.compile(
    r"(?<=[^«\s] |^ )(?=(?:« |[«„“\"'(\[¿¡])?\p{L})"
    rf"|(?<={_UNSPACED}|[、。，！？])(?={_UNSPACED})"
)


class Seam(Anchor):
    """All that stands between two passages: line ends, a timing, the tags around them."""

    __slots__ = ()


def shares_of(translation: Sequence[Inline]) -> list[list[Inline]]:
    """One for each passage. None is without words, unless the whole translation is."""
    shares: list[list[Inline]] = [[]]
    for inline in translation:
        if isinstance(inline, Seam):
            shares.append([])
        else:
            shares[-1].append(inline)
    groups: list[list[list[Inline]]] = [[]]
    group_has_words = False
    for share in shares:
        if group_has_words and has_words(share):
            groups.append([])
        groups[-1].append(share)
        group_has_words = group_has_words or has_words(share)
    return [stripped(merged(share)) for group in groups for share in _filled(group)]


def in_lines(share: Sequence[Inline], count: int) -> list[list[Inline]]:
    """At most `count`, of about equal length."""
    return [stripped(merged(line)) for line in _dealt(_words(share, within_pairs=True), count)]


def has_words(inlines: Sequence[Inline]) -> bool:
    has_kept = any(isinstance(inline, Kept) for inline in inlines)
    return has_kept or any(character.isalnum() for character in text_of(inlines))


def _filled(group: list[list[Inline]]) -> list[list[Inline]]:
    """Only one of these shares has words. If it has too few for all, they stay on the screen."""
    if len(group) == 1:
        return group
    inlines = merged(chain.from_iterable(group))
    # A karaoke time or a lone tag is only right in its own cue.
    if any(isinstance(inline, Anchor) for inline in inlines):
        words = _bare(inlines)
        return [share if has_words(share) else [*words, *_marks(share)] for share in group]
    shares = _dealt(_words(inlines, within_pairs=False), len(group))
    return shares + [_bare(shares[-1])] * (len(group) - len(shares))


def _bare(inlines: Sequence[Inline]) -> list[Inline]:
    return [inline for inline in inlines if isinstance(inline, str | Kept)]


def _marks(inlines: Sequence[Inline]) -> list[Inline]:
    return [inline for inline in inlines if not isinstance(inline, str)]


def _words(inlines: Sequence[Inline], *, within_pairs: bool) -> list[list[Inline]]:
    """Each with the space and the signs after it."""
    words: list[list[Inline]] = [[]]
    is_started = False
    depth = 0
    after_space = False
    for inline in merged(inlines):
        pieces = _BEFORE_WORD.split(inline) if isinstance(inline, str) else [inline]
        for index, piece in enumerate(pieces):
            starts_word = index > 0 or (after_space and isinstance(piece, Opening | Kept))
            if starts_word and is_started and (within_pairs or not depth):
                words.append([])
                is_started = False
            words[-1].append(piece)
            is_started = is_started or has_words([piece])
            depth += isinstance(piece, Opening) - isinstance(piece, Closing)
        after_space = isinstance(inline, str) and inline.endswith(" ")
    if not is_started and len(words) > 1:
        last = words.pop()
        words[-1] += last
    return words


def _dealt(words: list[list[Inline]], count: int) -> list[list[Inline]]:
    count = min(count, len(words))
    widths = [_width(word) for word in words]
    total = sum(widths)
    parts: list[list[Inline]] = [[]]
    done = 0
    for index, (word, width) in enumerate(zip(words, widths, strict=True)):
        is_full = done + width / 2 > total * len(parts) / count
        is_needed = len(words) - index <= count - len(parts)
        if parts[-1] and len(parts) < count and (is_full or is_needed):
            parts.append([])
        parts[-1] += word
        done += width
    return parts


def _width(word: Sequence[Inline]) -> int:
    kept = sum(len(inline.source) for inline in word if isinstance(inline, Kept))
    return kept + len(text_of(word))
