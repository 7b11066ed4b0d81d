"""Whatever a model does with a sentence, each of its marks comes back once, and in its pair."""

import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.engine.job import Delta
from gateway.translation.direction import Direction
from gateway.translation.documents.segments import (
    Anchor,
    Closing,
    Kept,
    Mark,
    Opening,
    Segment,
    merged,
    source_of,
)
from gateway.translation.documents.spliced import Slot, SplicedDocument
from gateway.translation.masking import Masking
from gateway.translation.replies import Questions
from gateway.translation.translation import Translation, Translator
from tests.support.scripted import byte_vocabulary

VOCABULARY = byte_vocabulary()
WORDS = ["one", "Two", " ", " ", " three ", ". ", "! Four", ", ", "猫", "。", "5", "X1", "\n", "😀"]
LEAVES = st.sampled_from([*WORDS, " {n} ", "(", "\t", "\u00ad", "\x01", Kept, Anchor])
TREES = st.lists(st.recursive(LEAVES, lambda inner: st.lists(inner, max_size=6)), max_size=14)
EXAMPLES = settings(max_examples=60, derandomize=True, deadline=None)


def inlines_of(tree):
    """A list is a pair around its items."""
    for item in tree:
        if isinstance(item, list):
            yield from [Opening("<"), *inlines_of(item), Closing(">")]
        else:
            yield item if isinstance(item, str) else item("|" if item is Anchor else "§")


def run(inlines, reply, longest=80):
    """The translated inlines, the warnings, and what the model was asked."""
    written = [merged(inlines)]
    slot = Slot(0, 0, Segment(inlines), lambda translation: written.append(translation) or "")
    questions = Questions(None, has_own_limit=False)
    translator = Translator(questions, Masking(VOCABULARY, {}), lambda text: len(text) <= longest)
    translation = Translation(SplicedDocument("", [slot]), Direction("en", "de"), translator)
    for index, question in enumerate(questions.asked):
        questions.add(index, Delta(reply(question.text), [], "stop"))
        translation.release()
    translation.release()
    translation.end()
    return written[-1], translation.warnings, [question.text for question in questions.asked]


def parents(inlines):
    found = []
    path = [None]
    for inline in inlines:
        if isinstance(inline, Mark):
            found.append((id(inline), id(path[-1])))
        if isinstance(inline, Opening):
            path.append(inline)
        elif isinstance(inline, Closing):
            path.pop()
    return sorted(found)


def shuffled(text):
    words = text.upper().split()
    random.Random(text).shuffle(words)
    return " ".join(words)


MODELS = [
    str.upper,
    shuffled,
    lambda text: "",
    lambda text: "...",
    lambda text: "no stand-ins\n\x1b here",
    lambda text: f"{text} {text}",
    lambda text: text.replace(" ", "").replace("one", "一个"),
]


@EXAMPLES
@given(TREES, st.integers(5, 80))
def test_a_model_that_changes_nothing_changes_nothing(tree, longest):
    inlines = merged(inlines_of(tree))
    assert run(inlines, lambda text: text, longest)[0] == inlines


@EXAMPLES
@given(TREES, st.sampled_from(MODELS), st.integers(5, 80))
def test_marks_come_back_once_and_in_their_pair(tree, model, longest):
    inlines = merged(inlines_of(tree))
    translation, _, asked = run(inlines, model, longest)
    assert parents(translation) == parents(inlines)
    anchors = [
        [each for each in side if isinstance(each, Anchor)] for side in (inlines, translation)
    ]
    assert anchors[0] == anchors[1]
    for kept in ("{n}", "😀", "\n", "\t", "\x01", "\x1b"):
        assert source_of(translation).count(kept) == source_of(inlines).count(kept)
        assert kept not in "".join(asked)


def answers(table):
    return lambda text: table.get(text, "")


@pytest.mark.parametrize(
    ("tree", "table", "want"),
    [
        (  # pairs change places with their words
            ["The ", ["red"], " ", ["car"], " stops."],
            {"The red car stops.": "La voiture rouge freine.", "red": "Rouge", "car": "voitures"},
            "La <voiture> <rouge> freine.",
        ),
        (  # a word that reads otherwise alone is found in brackets
            ["They ", ["left"], " at noon."],
            {
                "They left at noon.": "Mittags gingen sie.",
                "left": "links",
                "They (left) at noon.": "Sie (gingen) mittags.",
            },
            "Mittags <gingen> sie.",
        ),
        (
            [["Note:"], " call ", ["the ", Kept, " tool"], "."],
            {
                "Note: call the X1 tool.": "Remarque : appelez l'outil X1.",
                "Note:": "Remarque",
                "the X1 tool": "l'outil X1",
            },
            "<Remarque :> appelez <l'outil §>.",
        ),
        (
            ["Read ", ["the guide"], " first."],
            {"Read the guide first.": "请先阅读指南。", "the guide": "指南"},
            "请先阅读<指南>。",
        ),
        (
            ["If it rains,", Anchor, " we all stay at home", Anchor, "."],
            {"If it rains, we all stay at home.": "Wenn es morgen regnet, bleiben wir."},
            "Wenn es morgen regnet,| bleiben wir|.",
        ),
        (  # a pair around whole sentences, or around no word, costs the model nothing
            ["Hi. ", ["Go. Stop. "], "See ", [Kept], "."],
            {"Hi.": "Hallo.", "Go.": "Geh.", "Stop.": "Halt.", "See X1.": "X1 ansehen."},
            "Hallo. <Geh. Halt. ><§> ansehen.",
        ),
        (  # the words are lost with the first stand-ins, and not with the second
            ["Could not open ", Kept, ": ", Kept],
            {"Could not open X1: X2": "X1: X2", "Could not open ZXA: ZXB": "ZXA klemmt: ZXB"},
            "§ klemmt: §",
        ),
        (["The X1 has ", Kept, "."], {"The X1 has X2.": "X2 hat der X1."}, "§ hat der X1."),
    ],
)
def test_a_sentence_is_translated_whole_and_its_marks_find_their_words(tree, table, want):
    translation, warnings, _ = run(list(inlines_of(tree)), answers(table))
    assert (source_of(translation), warnings) == (want, [])


@pytest.mark.parametrize("reply", ["Hallo, du.", "Hallo X1 X1, du.", "Hallo X1 X2, du."])
def test_a_stand_in_that_is_lost_doubled_or_made_up_is_translated_around_and_reported(reply):
    table = {"Hello X1, friend.": reply, "Hello": "Hallo", ", friend.": ", Freund."}
    translation, (warning,), _ = run(["Hello {name}, friend."], answers(table))
    assert translation == ["Hallo {name}, Freund."]
    assert "did not carry '{name}' through" in warning


def test_a_pair_that_is_placed_by_guess_is_reported():
    table = {"We like green tea.": "Wir mögen grünen Tee.", "like": "wie"}
    translation, (warning,), _ = run(
        list(inlines_of(["We ", ["like"], " green tea."])), answers(table)
    )
    assert source_of(translation) == "Wir <mögen> grünen Tee."
    assert "around 'like' may be on the wrong words" in warning


def test_a_translation_that_is_far_too_short_is_reported():
    _, (warning,), _ = run(["The old man next door has never seen the sea."], lambda text: "Meer.")
    assert "words must be missing" in warning


def test_a_translation_that_is_far_too_long_is_reported():
    _, (warning,), _ = run(["Read it."], lambda text: "Hier ist die Übersetzung. " * 3)
    assert "must have added to it" in warning


def test_thousands_of_nested_pairs_are_no_fault():
    depth = 3000
    inlines = ["a "]
    for _ in range(depth):
        inlines += [Opening("<"), "b "]
    inlines += [Closing(">") for _ in range(depth)]
    translation, _, _ = run(inlines, str.upper, longest=4000)
    assert source_of(translation) == source_of(inlines).upper()
