"""Generated documents, judged by a markdown-it that has none of the reader's own rules."""

from itertools import cycle

from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from bench.documents import structure
from tests.support.documents import rewritten, shouted, translated

few = settings(derandomize=True, deadline=None, max_examples=40)

SYNTAX = [
    *"*_`[]()<>#-+|\\&$!:\"'~",
    *("**", "~~", "```", "](", "![", "[ref]", "<b>", "</p>", "<!--", "1.", "---", "===", "&amp;"),
    *("{{", "}}", "{%", ":::", "!!!", "[^n]", "{#a}", " ", " ", "word", "中文", "，"),
]
PHRASES = [
    *("word", "two words,", "the end.", "*soft*", "__strong words__", "~~gone~~", "`a*b`"),
    *("[link](http://a.b/c_d)", '[link](a "title")', "[ref]", "![picture](a.png)", "note[^n]"),
    *("<b>bold</b>", "<http://a.b>", "a &lt; b", "\\*star", "**`code` too**"),
]
DEFINITIONS = "\n\n[ref]: http://a.b/ref\n\n[^n]: note\n"

lines = st.lists(st.sampled_from(PHRASES), min_size=1, max_size=5).map(" ".join)
line_ends = st.sampled_from(["\n", "  \n", "\\\n"])
leaves = st.one_of(
    st.builds(str.join, line_ends, st.lists(lines, min_size=1, max_size=3)),
    lines.map("## {}".format),
    lines.map("{}\n---".format),
    st.builds("| {} | b |\n|---|---|\n{} | d".format, lines, lines),
    st.just("```c\nint a;\n```"),
)


def contained(prefixes, blocks):
    first, rest = prefixes
    return first + "\n\n".join(blocks).replace("\n", f"\n{rest}")


prefixes = st.sampled_from([("> ", "> "), ("- ", "  "), ("1. ", "   ")])
blocks = st.recursive(
    leaves,
    lambda inner: st.builds(contained, prefixes, st.lists(inner, min_size=1, max_size=2)),
    max_leaves=3,
)
documents = st.builds(
    lambda parts, line_end: ("\n\n".join(parts) + DEFINITIONS).replace("\n", line_end),
    st.lists(blocks, min_size=1, max_size=3),
    st.sampled_from(["\n", "\r\n", "\r"]),
)
hostile_texts = st.lists(st.sampled_from(SYNTAX), max_size=6).map(lambda parts: "".join(parts))
noise = st.lists(st.sampled_from([*SYNTAX, *PHRASES, *"\n\n\n\r\t\0\f\xa0\ufeff"])).map("".join)


def shown(source):
    """The text of each block, without white space."""
    parser = MarkdownIt("commonmark").enable(["table", "strikethrough"])
    texts = []
    for block in parser.parse(source.replace("[^n]: ", "")):
        words = (token.content for token in block.children or [] if token.type == "text")
        texts.append("".join("".join(words).split()))
    return [text for text in texts if text]


@few
@given(st.one_of(documents, noise))
def test_an_unchanged_translation_gives_the_same_bytes(source):
    assert rewritten(source, "markdown", list)[0] == source


@few
@given(documents)
def test_all_text_changes_and_the_structure_does_not(source):
    text, warnings = rewritten(source, "markdown", shouted)
    assert warnings == []
    assert structure(text) == structure(source)
    expected = [each.upper().replace("HTTP://A.B", "http://a.b") for each in shown(source)]
    assert shown(text) == [each.replace("[^N]", "[^n]") for each in expected]


@few
@given(documents, st.lists(hostile_texts, min_size=1, max_size=4))
def test_hostile_text_leaves_the_structure(source, texts):
    rest = cycle(texts)

    def hostile(inlines):
        return [f"{next(rest)}z{next(rest)}" if isinstance(one, str) else one for one in inlines]

    text, warnings = rewritten(source, "markdown", hostile)
    assert warnings == []
    assert structure(text) == structure(source)


@few
@given(st.sampled_from(["a", "# a", "a\n===", "> - a\n>   b", "|a|\n|-|"]), hostile_texts)
def test_hostile_text_stays_text(source, hostile):
    text, _ = rewritten(source, "markdown", lambda _: [f"{hostile} z {hostile}"])
    assert shown(text) == [f"{hostile}z{hostile}".replace(" ", "")]


@few
@given(documents, hostile_texts)
def test_a_model_that_drops_placeholders_loses_no_code_or_link_and_is_reported(source, hostile):
    source = f"Run `this` before [the rest](a) of it.\n\n{source}"
    text, warnings = translated(source, "markdown", lambda _: f"{hostile} Wort")
    assert structure(text) == structure(source)
    assert "Wort" in text
    assert warnings
