import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from gateway.translation.documents.segments import Closing, Opening, source_of
from tests.support.documents import read, rewritten, shouted, translated

FORMATS = ["text", "lines"]
PIECES = st.sampled_from(
    [
        *["We will never", "ask you", "The end.", "well-", "猫が", "。", "To: a@b.c", "Subject: "],
        *[" ", "  ", "    ", "\t", "\n", "\n", "\n", "\r\n", "\r", "\f", "\ufeff", "\xa0"],
        *["> ", "- ", "1. ", "# ", "|", "===", "```", "~~~", "`", "*", "**", "_", "\\", "::"],
        *["[", "]", "](x)", "[a]: /b", "<b>", "</b>", "<p>", "<a\nb='c'>", "<!--", "-->", "&lt;"],
        *["<pre>", "</pre>", "x = 1", "https://a.bc/d_e_", "{{a}}", "00:01.000 --> 00:02.000"],
    ]
)
SOURCES = st.lists(PIECES | st.text(max_size=2), max_size=30).map("".join)
FEW = settings(derandomize=True, deadline=None, max_examples=100)


def shown(source, format_name):
    """Each segment, with a mark as its kind's initial."""
    return [
        "".join(x if isinstance(x, str) else f"‹{type(x).__name__[0]}›" for x in segment.inlines)
        for segment in read(source, format_name).segments
    ]


@pytest.mark.parametrize("format_name", FORMATS)
@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ('Read [the guide](a/b_(c) "Title") now.', ["Read ‹O›the guide‹C› now."]),
        ("[![A cat](cat.png)](https://a.org)", ["‹O›‹O›A cat‹C›‹C›"]),
        ("See [this][1] or [Home].\n\n[1]: /a\n[home]: http://a.org", ["See ‹O›this‹C› or ‹K›."]),
        ("He [the king] said so[^1].", ["He [the king] said so‹A›."]),
        ("A **very _old_ man** sat.", ["A ‹O›very ‹O›old‹C› man‹C› sat."]),
        ("Take 2 * 3, a*b and my_own_name.", ["Take 2 * 3, a*b and my_own_name."]),
        ("Prices* vary *a lot.", ["Prices* vary ‹K›a lot."]),
        ('<a href="x" title="a > b">Go</a> <img src=y> on', ["‹O›Go‹C› ‹K› on"]),
        ('Go <a\n  href="x">there</a> now.', ["Go ‹O›there‹C› now."]),
        ("<b>one <i>two</b> three</i>", ["‹O›one ‹K›two‹C› three‹K›"]),
        ("<ul><li>One</li><li>Two</li></ul>", ["One", "Two"]),
        ("<to>Ann</to><note>Call me</note>", ["‹K›Ann", "Call me‹K›"]),
        ("Run <code>make all</code> now.", ["Run ‹K› now."]),
        ('Buy <span translate="no">Blue Sky</span> now.', ["Buy ‹K› now."]),
        ("Hi.\n<script>\nlet a;\n\nsay('hi')\n</script>\nHo.", ["Hi.", "Ho."]),
        ("Hi.\n<!-- one\n\ntwo -->\nHo <!-- x -->there.", ["Hi.", "Ho ‹A›there."]),
        ("Use `<pre>` here.\n\nEnd with `</pre>`.", ["Use `<pre>` here.", "End with `</pre>`."]),
        ("Salt &amp; pepper, R&D; fine", ["Salt ‹K› pepper, R&D; fine"]),
        ("See http://a.org/?b=1&amp;c=_d_ now", ["See http://a.org/?b=1&amp;c=_d_ now"]),
        ("If a < b and c > d, say <2de> or <your name>.", None),
        ("If a<b and c>d, stop.", None),
        ("Run:\n```sh\nmake it\n\n~~~\n```\nDone.", ["Run:", "Done."]),
        ("````\n```\nmake it\n```\n````\nDone.", ["Done."]),
        ("> ~~~\n> make it\n> ~~~\n> Done.", ["Done."]),
        ("One\n~~~\nText.\n\nTwo\n~~~\nMore.", ["One", "Text.", "Two", "More."]),
        ("Run:\n\n    for item in items:\n        print(item)\n\nDone.", ["Run:", "Done."]),
        ("Run::\n\n  make it\n\n  and more\n\nDone.", ["Run::", "Done."]),
        (">>> add(1, 2)\nthree\n\n>>> Is it so?", ["Is it so?"]),
        ("Bugs:\n\n  git is broken", ["Bugs:", "git is broken"]),
        ("Note:\n\n  Fee = 20 euros for each guest", ["Note:", "Fee = 20 euros for each guest"]),
        ("Run:\n\n  git add my files/\n  x = y is None", ["Run:"]),
        ("From: a@b.org\nDate: 3 May\nNote: call me back today.", ["Note: call me back today."]),
        ("He said:\n\n    The door is open.", ["He said:", "The door is open."]),
        ("intro\n00:01.000 --> 00:03.000 align:start\n<i>Late.</i>", ["‹O›Late.‹C›"]),
        ("Hello there.\n00:01.000 --> 00:03.000\nLate.", ["Hello there.", "Late."]),
        ("WEBVTT\n\n1\n00:00:01,000 --> 00:00:03,000\nLate.", ["Late."]),
    ],
)
def test_only_prose_is_text(source, expected, format_name):
    assert shown(source, format_name) == (expected or [source])


@pytest.mark.parametrize("format_name", FORMATS)
@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("---\ntitle: a cat\nlayout: post\n---\nHi.", "---\ntitle: A CAT\nlayout: post\n---\nHI."),
        ("+++\ndraft = true\n+++\nHi.", "+++\ndraft = true\n+++\nHI."),
        ("---\nNote: we are shut.\n---\nHi.", "---\nNOTE: WE ARE SHUT.\n---\nHI."),
    ],
)
def test_front_matter_keeps_its_keys_and_settings(source, expected, format_name):
    assert rewritten(source, format_name, shouted) == (expected, [])


@pytest.mark.parametrize(
    ("source", "is_reported"),
    [
        ('See <img src="a.png" alt="A red house">.', True),
        ('See [this](a.md "The guide").', True),
        ('Write `<img alt="A house">` or title="Home" in <a href="b" title="">it</a>.', False),
    ],
)
def test_prose_inside_markup_is_reported(source, is_reported):
    _, warnings = rewritten(source, "text", shouted)
    assert any("Name the format" in warning for warning in warnings) == is_reported


def test_a_fence_that_is_never_closed_is_reported():
    result, warnings = rewritten("Run:\n```\nmake it\n", "text", shouted)
    assert result == "RUN:\n```\nmake it\n"
    assert "line 2 is never closed" in warnings[0]


@pytest.mark.parametrize("format_name", FORMATS)
@FEW
@given(source=SOURCES)
def test_a_translator_that_changes_nothing_gives_the_source(source, format_name):
    assert rewritten(source, format_name, list)[0] == source


@FEW
@given(source=SOURCES)
def test_a_changed_text_loses_and_gains_nothing_but_line_breaks(source):
    def content(text):
        return "".join(character for character in text if character not in ">#-‐\xad/").split()

    result, _ = rewritten(source, "text", lambda inlines: shouted([*inlines, "§"]))
    assert "".join(content(result.replace("§", "").upper())) == "".join(
        content(source.replace("§", "").upper())
    )
    assert rewritten(source, "lines", shouted)[0].upper() == source.upper()


@FEW
@given(source=SOURCES)
def test_pairs_nest_and_a_verbatim_segment_is_its_source(source):
    document = read(source, "text")
    for index, segment in enumerate(document.segments):
        depth = 0
        for inline in segment.inlines:
            depth += isinstance(inline, Opening) - isinstance(inline, Closing)
            assert depth >= 0
        assert depth == 0
        assert not segment.verbatim or source_of(segment.inlines) == document.write(
            index, segment.inlines
        )


MARKDOWN = """\
# The guide

We will *never* ask you for [your own
password](https://example.org/a_b) or for <b>the number</b> of
your card.

- The first item is long enough to be wrapped over
  two lines of text.
- The second is not.

> We will never ask you for the number of your card
> or for your password.

| Name | Use |
|---|---|
| pen | to write |

```python
print("hello")
```
"""


@pytest.mark.parametrize("filler", ["", " - a > b # c 1. d + e" * 8])
def test_markdown_keeps_its_tree_when_no_format_is_named(filler):
    def tree(text):
        blocks = MarkdownIt().enable("table").parse(text)
        nodes = [node for block in blocks for node in [block, *(block.children or [])]]
        return [
            (node.type, node.attrs, node.content if node.type in ("fence", "html_inline") else "")
            for node in nodes
            if node.type not in ("text", "softbreak")
        ]

    result, _ = rewritten(MARKDOWN, "text", lambda inlines: [*shouted(inlines), filler])
    assert tree(result) == tree(MARKDOWN)
    assert "TO WRITE" in result
    assert "[YOUR OWN" in result


def test_a_model_that_drops_placeholders_loses_no_markup_and_is_reported():
    result, warnings = translated(MARKDOWN, "text", lambda sentence: "Wort")
    for markup in ("*", "](https://example.org/a_b)", "<b>", "</b>", "|", 'print("hello")', "```"):
        assert result.count(markup) == MARKDOWN.count(markup)
    assert "never" not in result
    assert warnings


def test_the_model_is_given_a_wrapped_sentence_whole():
    asked = []

    def reply(sentence):
        asked.append(sentence)
        return "Wir werden Sie niemals nach Ihrem Passwort fragen."

    result, _ = translated("> We will never\r\n> ask you for your password.\r\n", None, reply)
    assert asked == ["We will never ask you for your password."]
    assert result == "> Wir werden Sie niemals\r\n> nach Ihrem Passwort\r\n> fragen.\r\n"
