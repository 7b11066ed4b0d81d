from itertools import chain

from hypothesis import given
from hypothesis import strategies as st

from gateway.translation.sentences import split

PIECES = st.sampled_from(
    ["Dr. ", "It is 9. ", "word ", "\r\n", "\n\n", "- ", "猫。", "é!", "  ", ","]
)


def sentences(text, longest=1000):
    return split(text, "en", lambda sentence: len(sentence) <= longest).sentences


@given(st.lists(PIECES | st.text(max_size=6)).map("".join), st.integers(1, 60))
def test_the_parts_join_to_the_whole_and_every_sentence_fits(text, longest):
    document = split(text, "en", lambda sentence: len(sentence) <= longest)
    assert "".join(chain(*zip(document.gaps, [*document.sentences, ""], strict=True))) == text
    assert all(len(s) <= longest and s.splitlines() == [s.strip()] for s in document.sentences)
    assert not any(character.isalpha() for character in "".join(document.gaps))


def test_abbreviations_stay_and_list_marks_are_left_out():
    text = "\ufeff# Visit\r\n\r\n1. Dr. Lee is in. Knock twice!\n---\n"
    assert sentences(text) == ["Visit", "Dr. Lee is in.", "Knock twice!"]


def test_a_long_sentence_is_split_at_a_comma_if_there_is_one():
    text = "We walked home, and it began to rain hard"
    assert sentences(text, 30) == ["We walked home,", "and it began to rain hard"]
