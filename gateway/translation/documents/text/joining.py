"""Decides which line ends only wrapped a paragraph.

The layout rules some out. Of the rest, the text's margin decides those where a line is full.
Where it cannot, lines are joined if together they read as one sentence.
"""

import re
from collections.abc import Iterator, Sequence
from enum import Enum, auto
from itertools import pairwise

from gateway.translation.documents.text import wording
from gateway.translation.documents.text.layout import Line, columns
from gateway.translation.documents.text.margin import Margin, margin_of, reach

_PROSE_MARKER = re.compile(r"(?:[-–—]|\(?\w{1,3}[.)]|[\d.]++|\[\d++\]) ")
_LINE_ENDS = ("\n", "\r\n", "\r")


class Break(Enum):
    KEPT = auto()
    WRAPPED = auto()
    DOUBTFUL = auto()


def paragraphs(lines: Sequence[Line]) -> Iterator[tuple[Sequence[Line], int]]:
    """The lines of each, and the width at which they were wrapped."""
    blocks = list(_split(lines, [_may_join(*pair) for pair in pairwise(lines)]))
    usual = margin_of([pair for block in blocks for pair in pairwise(block)])
    for block in blocks:
        if len(block) == 1:
            yield block, block[0].width
            continue
        margin = _margin(block, usual)
        breaks = _breaks(block, margin)
        joins = []
        for run in _split(block, [each is not Break.KEPT for each in breaks]):
            is_sentence = _is_sentence(run)
            for each in breaks[len(joins) : len(joins) + len(run)]:
                joins.append(each is Break.WRAPPED or (each is Break.DOUBTFUL and is_sentence))
        for paragraph in _split(block, joins):
            yield paragraph, max(_widest(paragraph), margin.width if margin else 0)


def _split(lines: Sequence[Line], joins: Sequence[bool]) -> Iterator[Sequence[Line]]:
    cuts = [at + 1 for at, is_joined in enumerate(joins) if not is_joined]
    if lines:
        yield from (lines[start:end] for start, end in pairwise([0, *cuts, len(lines)]))


def _widest(lines: Sequence[Line]) -> int:
    """A long address stands out over the margin."""
    breakable = [line for line in lines if wording.word_count(line.text) > 1]
    return max(line.width for line in breakable or lines)


def _margin(block: Sequence[Line], usual: Margin | None) -> Margin | None:
    """The document's is the better measured, but a quotation or a notice may have its own."""
    own = margin_of(list(pairwise(block)))
    if own and usual and abs(own.width - usual.width) <= 0.1 * usual.width:
        return usual
    if own or (usual and _widest(block) > 1.2 * usual.width):
        return own
    return usual


def _may_join(line: Line, following: Line) -> bool:
    row = line.row
    if row.end != following.row.start or row.line_end not in _LINE_ENDS:
        return False
    if not line.ends_row or not following.starts_row or following.is_cell:
        return False
    if line.is_heading or following.is_heading or line.text.endswith("\\"):
        return False
    if row.margin.count(">") != following.row.margin.count(">"):
        return False
    if line.is_cell and following.column != line.column:
        return False
    if is_comment(line, following):
        return True
    return "#" not in line.marker and all(_has_words(each.text) for each in (line, following))


def is_comment(line: Line, following: Line) -> bool:
    return line.marker == following.marker and line.marker.rstrip() in ("#", "//")


def _has_words(text: str) -> bool:
    return any(character.isalnum() for character in text) or wording.ends_sentence(text)


def _breaks(block: Sequence[Line], margin: Margin | None) -> list[Break]:
    widest = _widest(block)
    fills_lines = margin is not None and _fills_lines(block, margin)
    breaks = []
    first = block[0]  # of the paragraph
    for at, (line, following) in enumerate(pairwise(block)):
        is_full = margin is not None and margin.is_full(line, following)
        if _starts_item(first, block[at : at + 5], is_full):
            verdict = Break.KEPT
        elif margin and margin.is_flowed and is_full and line.trailing_space == " ":
            verdict = Break.WRAPPED
        elif line is not first and _moves(line, following):
            verdict = Break.KEPT
        elif margin and is_full and not margin.is_flowed:
            verdict = _after_full_line(line, following, fills_lines)
        else:
            verdict = _by_wording(line, following, margin.width if margin else widest)
        breaks.append(verdict)
        if verdict is Break.KEPT:
            first = following
    return breaks


def _fills_lines(block: Sequence[Line], margin: Margin) -> bool:
    """Whether sentences follow each other on a line, or each starts a new one."""
    ends = [pair for pair in pairwise(block) if wording.ends_sentence(pair[0].text)]
    early = sum(not margin.is_full(*pair) and not pair[1].marker for pair in ends)
    unfinished = len(block) - 1 - len(ends)
    inner = sum(wording.has_two_sentences(line.text) for line in block)
    return inner + unfinished > 0 and inner >= early


def _starts_item(first: Line, lines: Sequence[Line], is_full: bool) -> bool:
    """Whether the second line does. A dash or a number also comes to the front by chance."""
    line, following, *later = lines
    if not following.marker or is_comment(line, following):
        return False
    if not _PROSE_MARKER.fullmatch(following.marker) or line.text.endswith((":", ";")):
        return True
    if wording.ends_sentence(line.text) or not (is_full or wording.leads_on(line.text)):
        return True
    indent = columns(following.row.margin)
    if first.marker and indent != first.column:
        return True
    siblings = [other for other in later if other.marker and other.column == following.column]
    # Two dashes that enclose a remark are no list.
    is_dash = following.marker[-2] not in ".)" and not wording.starts_capital(following.text)
    return bool(siblings) and not (is_dash and is_full and len(siblings) == 1 and not first.marker)


def _moves(line: Line, following: Line) -> bool:
    """Only a paragraph's first line has an indent of its own."""
    return abs(columns(following.row.margin) - columns(line.row.margin)) > 1


def _after_full_line(line: Line, following: Line, fills_lines: bool) -> Break:
    if wording.starts_small(following.text) or wording.leads_on(line.text):
        return Break.WRAPPED
    if wording.ends_sentence(line.text):
        is_aligned = following.column in (line.column, columns(line.row.margin) - len(line.marker))
        is_open = wording.may_end_in_abbreviation(line.text)
        is_open = is_open and not wording.starts_sentence(following.text)
        goes_on = is_open or (fills_lines and (is_aligned or following.column < line.column))
        return Break.WRAPPED if goes_on and not line.trailing_space[1:] else Break.KEPT
    if wording.starts_sentence(following.text) and not wording.ends_clause(line.text):
        is_quotation = not following.text[0].isalpha()
        return Break.WRAPPED if is_quotation or fills_lines else Break.KEPT
    return Break.WRAPPED


def _by_wording(line: Line, following: Line, width: int) -> Break:
    text = line.text
    fullness = reach(line, following) / width
    if wording.ends_sentence(text):
        is_abbreviation = wording.may_end_in_abbreviation(text) and not wording.starts_small(text)
        goes_on = is_abbreviation and wording.starts_small(following.text)
        goes_on = goes_on and wording.word_count(text) > 2
    elif wording.leads_on(text) or (text[-1] == "-" and text[-2:-1].isalpha()):
        goes_on = True
    elif text.endswith((":", "：")) or line.trailing_space[1:]:
        goes_on = fullness > 1 and wording.starts_small(following.text)
    elif text.endswith((",", "，", "،")) and wording.word_count(text) <= 4 and _is_greeting(text):
        goes_on = False
    elif wording.starts_small(following.text):
        goes_on = True
    elif wording.has_no_case(text) and wording.has_no_case(following.text):
        goes_on = fullness > 0.6 and wording.word_count(text) > 1
    else:
        is_heading = wording.is_title(text) or wording.starts_sentence(following.text)
        least = 1 if wording.starts_capital(following.text) else 0.6
        goes_on = fullness > least and wording.word_count(text) > 2 and not is_heading
    return Break.DOUBTFUL if goes_on else Break.KEPT


def _is_greeting(text: str) -> bool:
    words = text.split()
    return not wording.starts_small(text) and (len(words) < 3 or not words[-1].islower())


def _is_sentence(run: Sequence[Line]) -> bool:
    """And not a list of words, a file of messages or a stanza."""
    if len(run) == 1:
        return True
    texts = [line.text for line in run]
    if len(run) > 2 and all(wording.starts_capital(x) and not x.isupper() for x in texts):
        return False
    if len(run) > 3 and all(map(wording.ends_clause, texts)):
        return False
    words_a_line = sum(map(wording.word_count, texts)) / len(run)
    has_start = bool(run[0].marker) or not wording.starts_small(texts[0])
    has_end = wording.ends_sentence(texts[-1]) or texts[-1].endswith((":", ";"))
    if has_start and has_end:
        return words_a_line >= 1.5 and (len(run) <= 12 or any(map(wording.leads_on, texts)))
    is_hanging = run[0].marker and run[1].column == run[0].column
    if is_hanging or (has_end and len(run) <= 4 and words_a_line >= 3):
        return True
    is_begun = wording.starts_capital(texts[0]) and wording.starts_small(texts[1])
    return is_begun and len(run) <= 3 and wording.word_count(texts[0]) > 2 and words_a_line >= 3
