import html
import re

import pysubs2
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.translation.documents.segments import Anchor, DocumentError, text_of
from tests.support.documents import read, rewritten, shouted, translated

FEW = settings(derandomize=True, deadline=None, max_examples=15)
HOSTILE = [
    "a --> b",
    "00:00:01,000 --> 00:00:02,000",
    "x <b>y</b> <v Eve>z <00:00:01.000>",
    "{\\an8}x \\N y",
    "one 17",
    "- x - y",
    "a &amp; b",
    "word",
    "很长的一句话没有空格",
]
LINES = [
    "The train is late.",
    "and so we walked",
    "<i>all the way home,</i>",
    "<i>It was dark",
    "by then.</i>",
    "- Who is it?",
    "JOHN: Only me...",
    "...and the <b>old</b> dog",
    '<font color="#ff0000">Stop!</font>',
    "♪ over the hills ♪",
    "[door slams]",
    "Tom &amp; Jerry <u>ran</u>",
]
CUES = st.lists(st.lists(st.sampled_from(LINES), min_size=1, max_size=3), min_size=1, max_size=6)
FORMATS = st.sampled_from(["srt", "vtt"])
NEWLINES = st.sampled_from(["\n", "\r\n", "\r"])


def subtitles(*texts, kind="srt", pause=0):
    point = "," if kind == "srt" else "."
    blocks = ["WEBVTT\n"] if kind == "vtt" else []
    for index, text in enumerate(texts):
        start = index * (2 + pause)
        timing = f"00:00:{start:02}{point}000 --> 00:00:{start + 2:02}{point}000"
        blocks.append(f"{index + 1}\n{timing}\n{text}\n")
    return "\n".join(blocks)


def texts_of(file):
    return [block.split("\n", 2)[2].rstrip("\n") for block in file.split("\n\n") if "-->" in block]


def sentences(*texts, kind="srt", pause=0):
    document = read(subtitles(*texts, kind=kind, pause=pause), kind)
    return [text_of(segment.inlines) for segment in document.segments]


def events(file, kind):
    lines = re.sub(r"\r\n?", "\n", file.removeprefix("\ufeff"))
    return pysubs2.SSAFile.from_string(lines, format_=kind)


def skeleton(file, kind):
    times = [(event.start, event.end) for event in events(file, kind)]
    tags = sorted(re.findall(r"<[^<>\r\n]*>|\{\\[^{}]*\}|♪|-->", file))
    return times, tags, len(re.split(r"\n\n|\r\r|\r\n\r\n", file))


def saying(text):
    """Leaves every mark at the end, which is as far as a translation can move them."""
    return lambda inlines: [text, *(inline for inline in inlines if not isinstance(inline, str))]


@FEW
@given(CUES, FORMATS, NEWLINES, st.sampled_from(["", "\ufeff"]))
def test_only_the_text_changes(cues, kind, newline, bom):
    source = bom + subtitles(*map("\n".join, cues), kind=kind).replace("\n", newline)
    assert rewritten(source, kind, list) == (source, [])
    assert translated(source, kind, str)[0] == source

    result, warnings = rewritten(source, kind, shouted)
    assert (skeleton(result, kind), warnings) == (skeleton(source, kind), [])
    assert result.startswith(bom)
    assert set(re.findall(r"\r\n?|\n", result)) == {newline}
    for before, after in zip(events(source, kind), events(result, kind), strict=True):
        words = html.unescape(before.plaintext).upper().split()
        assert html.unescape(after.plaintext).split() == words


@FEW
@given(CUES, FORMATS, st.sampled_from(HOSTILE))
def test_a_translation_makes_no_syntax_and_leaves_no_cue_empty(cues, kind, text):
    source = subtitles(*map("\n".join, cues), kind=kind)
    by_pipeline, _ = translated(source, kind, lambda _: text)
    for result in (by_pipeline, rewritten(source, kind, saying(text))[0]):
        assert skeleton(result, kind) == skeleton(source, kind)
        assert all(re.search(r"\w", event.plaintext) for event in events(result, kind))


def test_a_time_stays_if_the_source_has_it_and_cannot_be_made_by_the_model():
    result, _ = rewritten(subtitles("At 1:02:03.5"), "srt", saying("0:00:01,0 "))
    assert texts_of(result) == ["0∶00∶01,0 1:02:03.5"]


def test_a_placeholder_that_the_model_drops_is_kept_and_reported():
    source = subtitles("Write to help@example.org for a ticket.")
    result, warnings = translated(source, "srt", lambda _: "Schreiben Sie uns doch.")
    assert result.count("help@example.org") == 1
    assert warnings


@pytest.mark.parametrize(
    "texts",
    [
        ("We will never", "ask you for it."),
        ("We will\nnever", "ask you\nfor it."),
        ("We will never...", "...ask you for it."),
        ("We will never…", "ask you for it."),
        ("<i>We will never</i>", "<i>ask you for it.</i>"),
        ("<i>We will</i>\n<i>never</i>", "{\\an8}ask you for it."),
        ("<v Ann>We will\nnever", "<v Ann>ask you for it."),
        ("- We will never", "ask you for it."),
    ],
)
def test_a_sentence_that_spans_cues_reaches_the_model_whole(texts):
    asked = []
    translated(subtitles(*texts), "srt", lambda text: asked.append(text) or text)
    assert asked == ["We will never ask you for it."]


def test_a_sentence_is_shared_out_over_its_cues_and_their_lines():
    source = subtitles("<i>We will never ask\nany of you...</i>", "<i>...for your password.</i>")
    german = "Wir werden niemals einen von euch nach dem Passwort fragen."
    assert texts_of(translated(source, "srt", lambda _: german)[0]) == [
        "<i>Wir werden niemals\neinen von euch nach...</i>",
        "<i>...dem Passwort fragen.</i>",
    ]


@pytest.mark.parametrize(
    "texts",
    [
        ("It is late.", "We must go."),
        ("I thought...", "Never mind."),
        ("But I was", "- not now."),
        ("But I was", "MARY: not now."),
        ("<v Ann>But I was", "<v Bob>not now."),
        ("[door slams]", "and out."),
        ("♪ over the hills ♪", "♪ and far away ♪"),
        ("PARIS, 1942", "Nobody came."),
        ("Three years later", "The house and the barn stood."),
    ],
)
def test_cues_that_are_no_one_sentence_stay_apart(texts):
    assert len(sentences(*texts)) == 2


def test_a_name_or_a_title_at_a_seam_does_not_end_the_sentence():
    assert sentences("I spoke to", "Mr.", "Brown today.") == ["I spoke to Mr. Brown today."]


def test_nothing_is_joined_across_a_long_pause():
    assert sentences("We will", "never ask.", pause=5) == ["We will", "never ask."]


def test_captions_with_no_punctuation_are_cut_into_short_runs():
    runs = sentences(*["so then we went on to the next"] * 20)
    assert [len(run.split()) for run in runs] == [32] * 5


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("- Who is it?\n- Only me.", "- Wer da?\n- Wer da?"),
        ("-Who is it? - Only me.", "-Wer da? - Wer da?"),
        ("JOHN: Who is it\nMAN 2: Only me", "JOHN: Wer da?\nMAN 2: Wer da?"),
        ("{\\an8}<i>♪ La la la ♪</i>", "{\\an8}<i>♪ Wer da? ♪</i>"),
    ],
)
def test_dashes_labels_and_notes_keep_their_lines(text, expected):
    assert texts_of(translated(subtitles(text), "srt", lambda _: "Wer da?")[0]) == [expected]


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("Vielen lieben Dank", ["Vielen", "lieben", "Dank"]),
        ("Danke", ["Danke", "Danke", "Danke"]),
        ("多谢你", ["多", "谢", "你"]),
    ],
)
def test_a_cue_with_no_share_takes_words_from_its_neighbour(reply, expected):
    result, _ = rewritten(subtitles("Thank", "you so", "much."), "srt", saying(reply))
    assert texts_of(result) == expected


def test_a_translation_with_no_words_keeps_the_original_and_says_so():
    source = subtitles("Thank", "you.")
    result, warnings = rewritten(source, "srt", saying("..."))
    assert result == source
    assert "line 3" in warnings[0]


def test_webvtt_keeps_all_but_the_text_of_its_cues():
    head = (
        "WEBVTT - A film\nKind: captions\n\nSTYLE\n::cue { color: red }\n\n"
        "REGION\nid:low width:40%\n\nNOTE check this\nand that\n\n"
        "first cue\n00:01.000 --> 00:03.000 align:start region:low\n"
    )
    text = "<v.loud Ann Lee>Fish &amp; <c.x>chips</c>&nbsp;&lt;3 <ruby>now<rt>nau</rt></ruby>.</v>"
    upper = "<v.loud Ann Lee>FISH &amp; <c.x>CHIPS</c>&nbsp;&lt;3 <ruby>NOW<rt>nau</rt></ruby>.</v>"
    tail = "\n \nNOTE the end"
    assert rewritten(head + text + tail, "vtt", shouted) == (head + upper + tail, [])


def test_karaoke_times_stay_in_order_and_in_their_cue():
    cue = " \nwe<00:00:00.500><c> will</c><00:00:01.000><c> never</c>"
    source = subtitles(cue, "ask<00:00:03.000><c> you</c>", kind="vtt")
    (segment,) = read(source, "vtt").segments
    assert text_of(segment.inlines) == "we will never ask you"
    assert all(isinstance(inline, str | Anchor) for inline in segment.inlines)
    result, _ = translated(source, "vtt", lambda _: "nie")
    assert re.findall("<.*?>|-->", result) == re.findall("<.*?>|-->", source)


@pytest.mark.parametrize(
    "source",
    [
        "1\n00:00:01,000 --> 00:00:02,000\nHello.",
        "00:00:01.000 --> 00:00:02.000\nHello.\n\n00:00:03.000 --> 00:00:04.000\nHello.\n",
        "\n\n1\n0:0:1,5-->0:0:2,5  X1:10 X2:20\n\nHello.\n\n\n\n2\n0:0:3,0 --> 0:0:4,0\n\n",
        "1\n00:00:01,000 --> 00:00:02,000\nHello\n2\n00:00:02,000 --> 00:00:04,000\nHello. \n",
        "",
    ],
)
def test_sloppy_files_are_taken_and_stay_as_sloppy(source):
    assert rewritten(source, "srt", shouted) == (source.replace("Hello", "HELLO"), [])


@pytest.mark.parametrize("kind", ["srt", "vtt"])
def test_text_outside_any_cue_is_reported(kind):
    source = subtitles("Hello.", kind=kind).replace("1\n", "Made by us\n\n1\n", 1)
    result, warnings = rewritten(source, kind, shouted)
    assert "Made by us" in result
    assert "no cue" in warnings[0]


@pytest.mark.parametrize(("kind", "cause"), [("srt", "timing"), ("vtt", "WEBVTT")])
def test_what_is_no_subtitle_file_is_refused(kind, cause):
    with pytest.raises(DocumentError, match=cause):
        read("Dear reader,\n\nhello.", kind)


@pytest.mark.parametrize("arrow", [" ", " —> ", " - > ", " --&gt; ", " → "])
def test_a_timing_with_a_damaged_arrow_is_still_no_text(arrow):
    source = f"1\n00:00:01,000 --> 00:00:02,000\nGo.\n\n2\n00:00:02,000{arrow}00:00:03,000\nNo\n"
    texts = [segment.inlines for segment in read(source, "srt").segments]
    assert texts == [["Go."], ["No"]]


def test_a_year_on_the_screen_is_no_part_of_the_next_sentence():
    source = "00:00:01,000 --> 00:00:02,000\n1984\n\n00:00:02,000 --> 00:00:03,000\nGo home.\n"
    assert read(source, "srt").segments[-1].inlines == ["Go home."]


@pytest.mark.parametrize("words", ["<to the child>", "{He leaves the room.}"])
def test_words_that_are_taken_for_markup_are_reported(words):
    source = f"WEBVTT\n\n00:01.000 --> 00:02.000\n<v Anna Smith>Go.\n{words}\n"
    _, (warning,) = rewritten(source, "vtt", shouted)
    assert f"1 time(s), first '{words}'" in warning
