"""What `bench.fuzz` has found, and that its targets still run."""

import json
import struct
from importlib import import_module

import pytest

from backends.checkpoint.gguf.file import open_gguf
from backends.protocol import LoadError
from bench.fuzz.grammars import GRAMMARS
from gateway.reply.constraints import OutputFormat, ReplyConstraints, Tool
from gateway.reply.given_grammar import as_lark
from gateway.reply.limits import has_long_stretch
from gateway.reply.matching import checker
from tests.support.documents import translated


@pytest.mark.parametrize("name", ["gguf", "replies", "grammars", "documents"])
def test_each_targets_seeds_pass_its_check(name):
    target = import_module(f"bench.fuzz.{name}")
    seeds = list(target.seeds())
    assert len(seeds) > 5
    for seed in seeds:
        target.check(seed)


def test_a_tensor_with_empty_rows_is_refused(tmp_path):
    entry = struct.pack("<Q1sI2QIQ", 1, b"a", 2, 0, 3, 0, 0)
    (tmp_path / "a.gguf").write_bytes(b"GGUF" + struct.pack("<IQQ", 3, 1, 0) + entry + bytes(64))
    with pytest.raises(LoadError, match="a shape that its type cannot hold"):
        open_gguf([tmp_path / "a.gguf"])


@pytest.mark.parametrize(
    ("kind", "value"), [(6, struct.pack("<f", 0.5)), (5, struct.pack("<i", -8))]
)
def test_an_alignment_that_is_no_count_is_refused(tmp_path, kind, value):
    entry = struct.pack("<Q17sI", 17, b"general.alignment", kind) + value
    (tmp_path / "a.gguf").write_bytes(b"GGUF" + struct.pack("<IQQ", 3, 0, 1) + entry + bytes(64))
    with pytest.raises(LoadError, match="damaged header"):
        open_gguf([tmp_path / "a.gguf"])


@pytest.mark.parametrize("most", [2**31 - 2, 2**31 - 1, 2**32, 10**30])
@pytest.mark.parametrize("keyword", ["maxProperties", "maxItems", "maxLength"])
def test_a_vast_upper_bound_compiles_and_loses_nothing(keyword, most):
    schema = {"type": "object", "properties": {"a": {keyword: most}}, "additionalProperties": False}
    for constraints in (
        ReplyConstraints([Tool("f", "", schema)]),
        ReplyConstraints(output_format=OutputFormat("json", schema, "format")),
    ):
        grammar = GRAMMARS[0].for_reply(constraints, "possible")
        assert grammar.matcher
        assert grammar.warnings == []


def test_a_cue_of_a_thousand_lines_does_not_repeat_its_translation_in_each():
    source = "WEBVTT\n\n00:01.000 --> 00:02.000\n<v A>One <00:01.500>two" + " &amp;</v>\n" * 1000
    written, _ = translated(source, "vtt", lambda sentence: " ".join(sentence.split()[::-1]))
    assert len(written) < 3 * len(source)


def test_a_vast_pattern_is_reported_and_not_probed():
    pattern = "|".join(f"a{index}" for index in range(40_000))
    output_format = OutputFormat("json", {"type": "string", "pattern": pattern}, "format")
    (warning,) = GRAMMARS[0].for_text(output_format).warnings
    assert "too complex" in warning


@pytest.mark.parametrize("start", ['root ::= "a"', 'start: "a"', '%llguidance {}\nstart : "a"'])
def test_a_grammar_after_many_blank_lines_is_read(start):
    """A search that is quadratic in them would take minutes."""
    assert GRAMMARS[0].for_text(OutputFormat("grammar", "\n" * 300_000 + start, "grammar")).matcher


@pytest.mark.parametrize("rule", ['root ::= ({}) "!" root?', 'start: ({}) "!" start?'])
def test_a_long_list_of_words_in_a_grammar_is_one_terminal_and_keeps_each_word(rule):
    words = [f"w{index}" for index in range(1500)] + ['a"|b', "last"]
    lark = as_lark(rule.format(" | ".join(map(json.dumps, words))), "grammar")
    assert "STATEROOM_WORDS_0" in lark
    matches = checker(lark)
    assert all(matches(f"{word}!w1!") for word in words)
    assert not any(map(matches, ["w1500!", "w1w2!", "!"]))


WORDS = [f'"w{index}x"' for index in range(1010)]


@pytest.mark.parametrize(
    ("grammar", "sentence"),
    [
        (f"start: %lark {{\nstart: {' | '.join(WORDS)}\n}}", "w5x"),
        ('start: "a" // | ' + "\n | ".join(WORDS), "w5x"),
        ('start: "a" # | ' + "\n | ".join(WORDS), "w5x"),
        (f"start: /a|{'|'.join(WORDS)}|b/", '"w5x"'),
        ("start:" + ' "|" c' * 1002 + '\nc: "c"', "|c" * 1002),
    ],
    ids=["nested", "comment", "other comment", "regex", "bars"],
)
def test_what_only_looks_like_a_list_of_words_keeps_its_language(grammar, sentence):
    assert checker(as_lark(grammar, "grammar"))(sentence)


def test_a_bar_within_a_string_ends_no_stretch():
    assert has_long_stretch('start: "' + "a table|" * 10_000 + '"')
    assert not has_long_stretch('start: /"/ | ' + " | ".join(WORDS * 10))
