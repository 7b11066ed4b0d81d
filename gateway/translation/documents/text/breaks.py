"""Judges each line end in a block: by the margin where the line is full, else by the wording."""

import re
from collections.abc import Sequence
from enum import Enum, auto
from itertools import pairwise

from gateway.translation.documents.text import wording
from gateway.translation.documents.text.layout import Line, is_comment
from gateway.translation.documents.text.margin import Margin, reach, widest

_PROSE_MARKER = re.compile(r"(?:[-–—]|\(?\w{1,3}[.)]|[\d.]++|\[\d++\])\s")
_WIDEST = 120  # a wider line was not wrapped, unless the text's margin says so


class Break(Enum):
    KEPT = auto()
    WRAPPED = auto()
    DOUBTFUL = auto()


def breaks_of(block: Sequence[Line], margin: Margin | None) -> list[Break]:
    width = margin.width if margin else widest(block)
    fills_lines = margin is not None and _fills_lines(block, margin)
    breaks = []
    first = block[0]  # of the paragraph
    for at, (line, following) in enumerate(pairwise(block)):
        is_full = margin is not None and margin.is_full(line, following)
        is_nearly_full = margin is not None and margin.is_nearly_full(line, following)
        is_flowed = margin is not None and margin.is_flowed
        # A first line may be a heading. Later ones are often a little short after an edit.
        if fills_lines and (line is not first or line.marker):
            is_full = is_nearly_full

        if _starts_item(first, block[at : at + 5], is_full):
            verdict = Break.KEPT
        elif is_flowed and is_nearly_full and line.trailing_space == " ":
            verdict = Break.WRAPPED
        elif line is not first and abs(following.indent - line.indent) > 1:
            verdict = Break.KEPT
        elif is_flowed and not line.trailing_space and not wording.starts_small(following.text):
            verdict = Break.DOUBTFUL if wording.leads_on(line.text) else Break.KEPT
        elif line is first and _is_headline(line, following):
            verdict = Break.KEPT
        elif is_full:
            verdict = _after_full_line(line, following, fills_lines)
        else:
            verdict = Break.DOUBTFUL if _may_go_on(line, following, width) else Break.KEPT
        breaks.append(verdict)
        if verdict is Break.KEPT:
            first = following
    return breaks


def _fills_lines(block: Sequence[Line], margin: Margin) -> bool:
    """Whether sentences follow each other on a line, or each starts a new one."""
    ends = [pair for pair in pairwise(block) if wording.ends_sentence(pair[0].text)]
    early = sum(not margin.is_full(line, after) and not after.marker for line, after in ends)
    inner = sum(wording.has_two_sentences(line.text) for line in block)
    has_wrapped_sentence = len(ends) < len(block) - 1
    return (inner > 0 or has_wrapped_sentence) and inner >= early


def _starts_item(first: Line, lines: Sequence[Line], is_full: bool) -> bool:
    """Whether the second line does. A dash or a number also comes to the front by chance."""
    line, following, *later = lines
    if not following.marker or is_comment(line, following):
        return False
    if not _PROSE_MARKER.fullmatch(following.marker) or line.text.endswith((":", ";")):
        return True
    if wording.ends_sentence(line.text) or not (is_full or wording.leads_on(line.text)):
        return True
    if first.marker and following.indent != first.column:
        return True
    siblings = sum(bool(other.marker) and other.column == following.column for other in later)
    is_dash = following.marker[0] in "-–—" and not wording.starts_capital(following.text)
    ends_remark = siblings == 1 and is_dash and is_full and not first.marker
    return siblings > 0 and not ends_remark


def _is_headline(line: Line, following: Line) -> bool:
    """It is in title case, and the next line starts a text that is not."""
    text = line.text
    if wording.has_no_case(text) or wording.ends_clause(text) or wording.leads_on(text):
        return False
    is_title = wording.word_count(text) > 5 and wording.is_title(text) and "," not in text
    starts_text = wording.starts_capital(following.text) and not wording.is_title(following.text)
    return is_title and starts_text


def _after_full_line(line: Line, following: Line, fills_lines: bool) -> Break:
    if wording.starts_small(following.text) or wording.leads_on(line.text):
        return Break.WRAPPED
    if wording.is_address(following.text) or line.trailing_space[1:]:
        return Break.KEPT
    if wording.ends_sentence(line.text):
        is_indented = following.column > line.column
        may_go_on = wording.may_end_in_abbreviation(line.text, following.text)
        return Break.WRAPPED if may_go_on or (fills_lines and not is_indented) else Break.KEPT
    if wording.starts_sentence(following.text) and not wording.ends_clause(line.text):
        is_quotation = not following.text[0].isalpha()
        is_inside = fills_lines and wording.starts_small(line.text)
        return Break.WRAPPED if is_quotation or is_inside else Break.KEPT
    return Break.WRAPPED


def _may_go_on(line: Line, following: Line, width: int) -> bool:
    text = line.text
    words = wording.word_count(text)
    fullness = reach(line, following) / max(width, 1)
    is_small = wording.starts_small(following.text)
    if wording.ends_sentence(text):
        is_abbreviation = wording.may_end_in_abbreviation(text, following.text)
        is_abbreviation = is_abbreviation and not text.islower()
        return is_abbreviation and words > 2 and not wording.starts_capital(following.text)
    if wording.ends_sentence_in_initial(text, following.text):
        return False
    if (wording.leads_on(text) and words > 2) or wording.ends_in_hyphen(text):
        return True
    is_finished_below = wording.starts_capital(text) and wording.ends_sentence(following.text)
    if line.width > _WIDEST:
        return is_small and is_finished_below
    if text.endswith((":", "：")) or line.trailing_space[1:]:
        return is_small and fullness > 1
    is_definition = following.column > line.column + 1 and fullness < 0.8
    if is_definition:
        return is_small and is_finished_below and words > 2 and wording.starts_sentence(text)
    if wording.is_greeting(text):
        return wording.starts_with_conjunction(following.text)
    if is_finished_below and wording.starts_with_name(following.text):
        return words > 2 or wording.starts_sentence(text)
    if wording.is_address(following.text):
        return False
    if is_small:
        return True
    if wording.has_no_case(text) and wording.has_no_case(following.text):
        return fullness > 0.6 and words > 1
    if words < 3 or wording.is_title(text) or wording.starts_sentence(following.text):
        return False
    if wording.first_word(following.text)[:1].islower():
        return fullness > 1 and line.width >= width
    return fullness > (1 if wording.starts_capital(following.text) else 0.6)
