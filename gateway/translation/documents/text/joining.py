"""Gathers lines into paragraphs.

The layout rules some joins out, and `breaks` judges each of the other line ends. One that it is
in doubt of is joined if the lines around it read as one sentence.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from gateway.translation.documents.text import wording
from gateway.translation.documents.text.breaks import Break, breaks_of
from gateway.translation.documents.text.layout import Line, is_comment
from gateway.translation.documents.text.margin import Margin, margin_of, reach, snug_margin, widest

_LINE_ENDS = ("\n", "\r\n", "\r")


def paragraphs(lines: Sequence[Line]) -> Iterator[tuple[Sequence[Line], int]]:
    """The lines of each, and the width at which they were wrapped."""
    blocks = list(_split(lines, [_may_join(*pair) for pair in pairwise(lines)]))
    usual = margin_of([pair for block in blocks for pair in pairwise(block)])
    for block in blocks:
        if len(block) == 1:
            yield block, block[0].width
            continue
        margin = usual if len(blocks) == 1 else _margin(block, usual)
        if not margin and not _is_verse(block):
            margin = snug_margin(block)
        for paragraph in _split(block, _joins(block, margin)):
            yield paragraph, max(widest(paragraph), margin.width if margin else 0)


def _split(lines: Sequence[Line], joins: Sequence[bool]) -> Iterator[Sequence[Line]]:
    cuts = [at + 1 for at, is_joined in enumerate(joins) if not is_joined]
    if lines:
        yield from (lines[start:end] for start, end in pairwise([0, *cuts, len(lines)]))


def _may_join(line: Line, following: Line) -> bool:
    row = line.row
    if row.end != following.row.start or row.line_end not in _LINE_ENDS:
        return False
    if not line.ends_row or not following.starts_row or following.is_cell:
        return False
    if line.stands_alone or following.stands_alone or line.text.endswith("\\"):
        return False
    if row.margin.count(">") != following.row.margin.count(">"):
        return False
    if line.is_cell and following.column != line.column:
        return False
    if "#" in line.marker and not is_comment(line, following):
        return False
    # French sets these off with a space, at which a line may break.
    is_punctuation = following.text in ("?", "!", "»", "».")
    return _has_words(line) and (_has_words(following) or is_punctuation)


def _has_words(line: Line) -> bool:
    return any(map(str.isalnum, line.text))


def _margin(block: Sequence[Line], usual: Margin | None) -> Margin | None:
    """The document's is the better measured, but a quotation or a notice may have its own."""
    own = margin_of(list(pairwise(block)))
    if own and usual and abs(own.width - usual.width) <= 0.1 * usual.width:
        return usual
    if own or (usual and widest(block) > 1.2 * usual.width):
        return own
    return usual


def _joins(block: Sequence[Line], margin: Margin | None) -> list[bool]:
    if not margin and (_has_a_sentence_a_line(block) or _is_list(block) or _is_verse(block)):
        return [False] * (len(block) - 1)
    breaks = breaks_of(block, margin)
    joins: list[bool] = []
    for run in _split(block, [each is not Break.KEPT for each in breaks]):
        own = breaks[len(joins) : len(joins) + len(run)]
        is_prose = own.count(Break.WRAPPED) >= own.count(Break.DOUBTFUL) or _is_sentence(run)
        joins += [each is Break.WRAPPED or (each is Break.DOUBTFUL and is_prose) for each in own]
    return joins


def _has_a_sentence_a_line(block: Sequence[Line]) -> bool:
    finished = sum(wording.ends_sentence(line.text) for line in block if not line.marker)
    return len(block) >= 20 and finished >= 0.8 * len(block)


def _is_list(block: Sequence[Line]) -> bool:
    """Of words or messages: many lines stop short, with no punctuation and for no reason."""
    short = 0.75 * widest(block)
    after_short = [
        following
        for line, following in pairwise(block)
        if reach(line, following) < short and not line.marker and not following.marker
        if not wording.ends_clause(line.text) and not wording.leads_on(line.text)
    ]
    small = sum(
        not wording.starts_capital(line.text) for line in after_short if line.text[0].isalpha()
    )
    is_mixed = small >= 1 and len(after_short) >= 3
    return is_mixed and len(after_short) >= 0.3 * len(block) and 5 * small >= len(after_short)


def _is_verse(lines: Sequence[Line]) -> bool:
    """Even lines that each end a clause, or lines that each start with a capital."""
    if len(lines) < 3 or any(line.marker or line.text.isupper() for line in lines):
        return False
    is_even = min(line.width for line in lines) >= 0.6 * widest(lines)
    if len(lines) > 3 and is_even and all(wording.ends_clause(line.text) for line in lines):
        return True
    if not all(wording.starts_capital(line.text) for line in lines):
        return False
    unfinished = [line for line in lines[:-1] if not wording.ends_sentence(line.text)]
    leading_on = sum(wording.leads_on(x.text) or wording.ends_in_hyphen(x.text) for x in unfinished)
    return 2 * leading_on < len(unfinished)


def _is_sentence(run: Sequence[Line]) -> bool:
    """And not a list of words, a file of messages or a stanza."""
    texts = [line.text for line in run]
    if _is_verse(run):
        return False
    if run[0].marker and run[1].column == run[0].column:
        return True
    words_a_line = sum(map(wording.word_count, texts)) / len(run)
    has_start = bool(run[0].marker) or not wording.starts_small(texts[0])
    has_end = wording.ends_sentence(texts[-1]) or texts[-1].endswith((":", ";"))
    if has_start and (has_end or any(map(wording.has_two_sentences, texts))):
        return words_a_line >= 1.5 and (len(run) <= 12 or any(map(wording.leads_on, texts)))
    if has_end:
        return len(run) <= 4 and words_a_line >= 3
    if has_start and all(wording.leads_on(x) and wording.word_count(x) > 5 for x in texts[:-1]):
        return True
    is_begun = wording.starts_capital(texts[0]) and wording.starts_small(texts[1])
    return is_begun and len(run) <= 3 and wording.word_count(texts[0]) > 2 and words_a_line >= 3
