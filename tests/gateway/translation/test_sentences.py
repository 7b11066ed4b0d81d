from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.translation import sentences as splitter
from tests.support.documents import translated

PIECES = st.sampled_from(
    ["Dr. ", "It is 9. ", "word ", "\r\n", "\n\n", "- ", "猫。", "é!", "  ", ","]
)


def parts(text, longest=1000, language="en"):
    starts = splitter.sentence_starts(text, language, lambda sentence: len(sentence) <= longest)
    return [text[start:end] for start, end in pairwise([*starts, len(text)])]


def sentences(text, longest=1000):
    return [part.strip() for part in parts(text, longest)]


@given(st.lists(PIECES | st.text(max_size=6)).map("".join), st.integers(1, 60))
def test_the_parts_join_to_the_whole_and_every_sentence_fits(text, longest):
    assert "".join(parts(text, longest)) == text
    assert all(len(s) <= longest and len(s.splitlines()) <= 1 for s in sentences(text, longest))


def test_abbreviations_stay_and_list_marks_are_left_out():
    asked = []
    text = "\ufeff# Visit\r\n\r\n1. Dr. Lee is in. Knock twice!\n---\n"
    translated(text, "lines", lambda sentence: asked.append(sentence) or sentence)
    assert asked == ["Visit", "Dr. Lee is in.", "Knock twice!"]


def test_a_long_sentence_is_split_at_a_comma_if_there_is_one():
    text = "We walked home, and it began to rain hard"
    assert sentences(text, 30) == ["We walked home,", "and it began to rain hard"]


@pytest.mark.parametrize(
    ("sentence", "language"), [("猫在睡觉。", "zh"), ("Dr. Lee is in. ", "en")]
)
def test_a_long_line_is_read_in_windows_that_cut_no_sentence(monkeypatch, sentence, language):
    shown = []
    find = splitter.sentencex.get_sentence_boundaries
    monkeypatch.setattr(
        splitter.sentencex,
        "get_sentence_boundaries",
        lambda language, text: shown.append(len(text)) or find(language, text),
    )
    assert parts(sentence * 3000, language=language) == [sentence] * 3000
    assert max(shown) <= splitter.WINDOW
    assert sum(shown) < 1.1 * len(sentence) * 3000
