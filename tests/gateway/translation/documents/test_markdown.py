import json
import tomllib

import pytest
import yaml
from markdown_it.parser_inline import ParserInline

from gateway.translation.documents.segments import text_of
from tests.support.documents import read, rewritten, shouted, translated


def prose(source):
    texts = (text_of(segment.inlines) for segment in read(source, "markdown").segments)
    return [text for text in texts if text]


def replaced(source, *texts):
    """The document in which each text becomes the next of `texts`."""
    rest = iter(texts)

    def change(inlines):
        return [next(rest) if isinstance(inline, str) else inline for inline in inlines]

    return rewritten(source, "markdown", change)


SHOUTED = {
    "# One #\n\nTwo\n===\n\n## Three {#three}\n": "# ONE #\n\nTWO\n===\n\n## THREE {#three}\n",
    "\ufeff# One\r\n\r\n> two and\r\n> three\r": "\ufeff# ONE\r\n\r\n> TWO AND\r\n> THREE\r",
    "- [x] done\n- [ ] open\n": "- [x] DONE\n- [ ] OPEN\n",
    "a | b\n-|-\nc \\| `d\\|e` | c\n": "A | B\n-|-\nC \\| `d\\|e` | C\n",
    "> [!NOTE]\n> mind this\n": "> [!NOTE]\n> MIND THIS\n",
    "one[^a] two^[aside]\n\n[^a]: note\n": "ONE[^a] TWO^[ASIDE]\n\n[^a]: NOTE\n",
    '!!! tip "title"\n\n    text\n\n        code': '!!! tip "TITLE"\n\n    TEXT\n\n        code',
    '=== "tab"\n\n    text\n': '=== "TAB"\n\n    TEXT\n',
    "::: tip title\ntext\n:::\n": "::: tip TITLE\nTEXT\n:::\n",
    ":::{note}\n:class: wide\ntext\n:::\n": ":::{note}\n:class: wide\nTEXT\n:::\n",
    "::: a.module\n    options: x\n": "::: a.module\n    options: x\n",
    "so $a_i$, \\(b^2\\) or $5 or $6\n$$\nx\n$$": "SO $a_i$, \\(b^2\\) OR $5 OR $6\n$$\nx\n$$",
    "{% if a %}\nhi {{ b | c }}\n{% endif %}": "{% if a %}\nHI {{ b | c }}\n{% endif %}",
    "{% highlight c %}\nint a;\n\nb\n{% endhighlight %}": None,
    'see [it]({{< ref "a b" >}})': 'SEE [IT]({{< ref "a b" >}})',
    "a [b](c 'd') ![e](f \"g\"){width=5}": "A [B](c 'D') ![E](f \"G\"){width=5}",
    "[![build](a.svg)](b)\n[![docs](c.svg)](d)": "[![BUILD](a.svg)](b)\n[![DOCS](c.svg)](d)",
    "[a], [a][] ![a]\n\n[a]: b (c)": "[A][a], [A][a] ![A][a]\n\n[a]: b (C)",
    "see [`a`] and [it][elsewhere]\n\n[`a`]: b": "SEE [`a`] AND [IT][elsewhere]\n\n[`a`]: b",
    "[//]: # (a comment)\n": None,
    "at <http://a.b>, http://a.b/_c_?d&e.": "AT <http://a.b>, http://a.b/_c_?d&e.",
    "a &amp; b &copy; \\*c\\* 1&nbsp;kg": "A &amp; B &copy; \\*C\\* 1&nbsp;KG",
    "> run `a\n> b` now": "> RUN `a\n> b` NOW",
    "one  \ntwo\\\nthree<br> four": "ONE  \nTWO\\\nTHREE<br> FOUR",
    "a <b>b</b> <kbd>c</kbd>": "A <b>B</b> <kbd>c</kbd>",
    "a <i translate=no>b</i>": "A <i translate=no>b</i>",
    "<code>a*b</code> or <code>c*d</code>": "<code>a*b</code> OR <code>c*d</code>",
    'a <img src="b" alt="c"> d': 'A <img src="b" alt="C"> D',
    "> <p>one\n> two</p>\n": "> <p>ONE\n> TWO</p>\n",
    "<details><summary>a</summary>\n\nb": "<details><summary>A</summary>\n\nB",
    '<div translate="no">\n\na\n\n</div>\n\nb': '<div translate="no">\n\na\n\n</div>\n\nB',
    "<div>a<pre>\nb\n\nc\n</pre></div>\n\nd": "<div>A<pre>\nb\n\nc\n</pre></div>\n\nD",
    "```\ncode\n```\n\n    code\n\n<!-- note -->\n": None,
    "term\n:   meaning\n\n    more\n": "TERM\n:   MEANING\n\n    MORE\n",
    '<div markdown="1">\n[a](b){ c }\n</div>': '<div markdown="1">\n[A](b){ c }\n</div>',
    "one and\ntwo\n{ .wide }\n": "ONE AND\nTWO\n{ .wide }\n",
    "[^a]: # a\n\n|b|c|\n|-|-|\n[^a]|d": "[^a]: # A\n\n|B|C|\n|-|-|\n[^a]|D",
    "---\nnot front matter\n---\n": "---\nNOT FRONT MATTER\n---\n",
}


@pytest.mark.parametrize(("source", "expected"), SHOUTED.items())
def test_only_prose_changes(source, expected):
    assert rewritten(source, "markdown", shouted) == (expected or source, [])
    assert rewritten(source, "markdown", list) == (source, [])


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("> - We will never\n>   ask you.", "We will never ask you."),
        ("One sentence.\nAnother, longer one.\nEnd", "One sentence.\nAnother, longer one.\nEnd"),
        ("Ask the doctor, Dr.\nWho.", "Ask the doctor, Dr. Who."),
        ("**Name:** Ann\n**Town:** Bath", "Name: Ann\nTown: Bath"),
        ("See\n[the guide](a)\nfor more.", "See the guide for more."),
        ("我们永远不会\n问你的密码。", "我们永远不会问你的密码。"),
    ],
)
def test_only_wrapped_lines_are_joined(source, expected):
    assert prose(source) == [expected]


def test_a_translation_is_wrapped_alike_with_its_containers_prefix():
    source = "> 1. one two three\r\n>    four\r\n"
    expected = "> 1. eins zwei\r\n>    drei vier und\r\n>    so weiter\r\n"
    assert replaced(source, "eins zwei drei vier und so weiter") == (expected, [])


def test_a_paragraph_on_one_line_stays_on_one():
    assert replaced("short\n", "lang " * 40 + "!")[0].count("\n") == 1


@pytest.mark.parametrize("word", ["-", "1.", "#", ">", "===", "+", ":::"])
def test_no_wrapped_line_starts_a_block(word):
    text, _ = replaced("aaaa bbbb\ncc", f"aaaa bbbb {word} c")
    assert text.split("\n")[1].startswith(f"bbbb {word}")


@pytest.mark.parametrize(
    "text", ["2 * 3 < 7 & a_b [sic] (so!) #1", "C:\\Users, ~5 $ + 10 $ - a | b", "1.5 > 1"]
)
def test_ordinary_prose_gets_no_backslash(text):
    assert replaced("text", text) == (text, [])


@pytest.mark.parametrize(
    ("source", "text", "expected"),
    [
        ("text", "1. Mai", "1\\. Mai"),
        ("text", "*a* <b> &lt;", "\\*a\\* \\<b> \\&lt;"),
        ("text\n---", "---so", "\\---so\n---"),
        ("![text](a)\n---", "a|b", "![a&#124;b](a)\n---"),
        ("<p>\none\ntwo\n</p>", "eins ", "<p>\neins\n</p>"),
        ("> text\n---", "a |", "> a &#124;\n---"),
        ("# text", "Nummer #", "# Nummer \\#"),
        ("text\n---", "a | b", "a &#124; b\n---"),
        ("|text|\n|-|", "a|b\\", "|a\\|b&#92;|\n|-|"),
        ('[1](a "text")', 'ein "b"', '[ein "b"](a "ein \\"b\\"")'),
        ("text", "[a=b] *c*", "&#91;a=b\\] \\*c\\*"),
    ],
)
def test_a_translation_stays_text(source, text, expected):
    assert replaced(source, text, text) == (expected, [])


@pytest.mark.parametrize(
    ("source", "texts", "expected"),
    [
        ("a *b* c", ["x", " y ", "z"], "x *y* z"),
        ("**Note:** read", ["注意：", "请读"], "**注意**：请读"),
        ("a _b_ c", ["这", "很", "好"], "这*很*好"),
        ("use **`a`** now", ["用", "吧"], "用 **`a`** 吧"),
        ("*a* *b*", ["x", "", "y"], "<em>x</em><em>y</em>"),
        ("see http://a.b/c now", ["见", "了解"], "见 http://a.b/c 了解"),
        ("`a` or `b`", [""], "`a` `b`"),
        ("see [a](b)", ["Los!", "x"], "Los\\![x](b)"),
    ],
)
def test_markup_is_still_markup_beside_new_words(source, texts, expected):
    assert replaced(source, *texts) == (expected, [])


def test_no_tag_is_wrapped_onto_a_first_line_of_its_own():
    assert replaced("<b>a</b>\nb", " Donaudampfer", " b") == ("<b> Donaudampfer</b>\nb", [])


def test_an_emphasis_that_lost_its_words_is_reported():
    text, (warning,) = replaced("a *b* c", "x", "", " z")
    assert text == "x z"
    assert "emphasis has no words" in warning


def test_a_translation_that_would_be_another_block_is_refused():
    text, (warning,) = replaced("a <!-- b --> c", "", " x")
    assert text == "a <!-- b --> c"
    assert "the source is kept" in warning


def test_a_tag_that_starts_an_html_block_stays_alone_on_its_line():
    source = '<a href="x">\none two\n</a> three\n'
    assert replaced(source, "ein", "*b*", "c")[0].startswith('<a href="x">\nein')


def test_links_to_translated_headings_are_reported_once():
    source = "[a](#first-step) [b](#end)\n\n# First step\n\n# End\n"
    (warning,) = replaced(source, "a", " ", "b", "Anfang", "Ende")[1]
    assert "#first-step" in warning


@pytest.mark.parametrize("heading", ["# End {#end}", '# <a id="end"></a>End', "# Other"])
def test_a_link_that_still_reaches_its_heading_is_not_reported(heading):
    assert replaced(f"[a](#end)\n\n{heading}\n", "b", "Ende")[1] == []


def test_a_row_that_starts_like_a_footnote_is_no_error():
    text, _ = rewritten("a | b\n-|-\n[^n]: c | d", "markdown", shouted)
    assert text.endswith("| D")


def test_a_long_block_of_a_templates_code_is_kept_whole():
    source = "{% highlight c %}\n" + "int a;\n\n" * 300 + "{% endhighlight %}"
    assert prose(source) == []


def test_dollar_signs_in_prose_open_no_maths():
    source = "$$ is cheap\n\nand\n\n$$$ is dear"
    assert prose(source) == ["$$ is cheap", "and", "$$$ is dear"]


def test_text_that_is_nested_too_deep_is_reported():
    source = "> " * 100 + "text"
    text, (warning,) = rewritten(source, "markdown", shouted)
    assert text == source
    assert "nested" in warning


YAML = """\
title: One # stays
layout: post
tags: [title, two]
seo: {description: 'Two', lead: 3}
summary: >-
  Three and
  four
subtitle: &name "Five"
"""
TOML = """\
title = 'One' # title = "stays"
slug = '''
title = "stays"
'''
[params]
description = \"\"\"Two\"\"\"
"""


@pytest.mark.parametrize("text", ["Eins", "a: b # c", "no", "12", "'a' \"b\" \\ [c], *d", "---"])
def test_front_matter_stays_valid_and_only_its_prose_changes(text):
    written = replaced(f"---\n{YAML}---\n", *[text] * 4)[0]
    assert "# stays" in written
    assert yaml.safe_load(written[4:-4]) == yaml.safe_load(YAML) | {
        "title": text,
        "seo": {"description": text, "lead": 3},
        "summary": text,
        "subtitle": text,
    }
    written = replaced(f"+++\n{TOML}+++\n", text, text)[0]
    changes = {"title": text, "params": {"description": text}}
    assert tomllib.loads(written[4:-4]) == tomllib.loads(TOML) | changes
    written = replaced('{\n\t"title": "One", "slug": "a"\n}\n', text)[0]
    assert json.loads(written) == {"title": text, "slug": "a"}


@pytest.mark.parametrize("matter", ["---\ntitle: a: [\n---\n", "+++\ntitle = \n+++\n"])
def test_broken_front_matter_is_kept_and_reported(matter):
    text, (warning,) = rewritten(f"{matter}text", "markdown", shouted)
    assert text == f"{matter}TEXT"
    assert "front matter" in warning


def test_the_model_gets_whole_sentences_and_no_markup():
    asked = []

    def reply(sentence):
        asked.append(sentence)
        return sentence.upper()

    source = "> We will never\n> ask you.  \n> Go on.\n\n```\ncode\n```\n\n[![Build](a)](b)\n"
    expected = "> WE WILL NEVER\n> ASK YOU.  \n> GO ON.\n\n```\ncode\n```\n\n[![BUILD](a)](b)\n"
    assert translated(source, "markdown", reply) == (expected, [])
    assert sorted(asked) == ["Build", "Go on.", "We will never ask you."]


def test_an_html_block_is_translated_through_the_pipeline():
    source = '<p align="center">\n  <img alt="A logo"> Fast and small\n</p>\n'
    expected = '<p align="center">\n  <img alt="A LOGO"> FAST AND SMALL\n</p>\n'
    assert translated(source, "markdown", str.upper) == (expected, [])


@pytest.mark.parametrize(
    "source",
    ["Best regards,\nJohn Smith\n12 High Street", "> **Note**\n> This tool is still young."],
)
def test_a_signature_and_a_bold_label_keep_their_lines(source):
    assert "".join(prose(source)).count("\n") == source.count("\n")


def test_a_backtick_in_an_attribute_closes_no_code_span():
    source = 'A ` <img alt="cat">'
    result, _ = rewritten(source, "markdown", lambda x: ["a `"] if x == ["cat"] else x)
    assert result == 'A ` <img alt="a &#96;">'


def test_unclosed_brackets_are_not_searched_level_by_level(monkeypatch):
    skipped = []
    skip = ParserInline.skipToken
    monkeypatch.setattr(ParserInline, "skipToken", lambda *given: skipped.append(skip(*given)))
    counts = []
    for length in (50, 500):
        skipped.clear()
        result, _ = rewritten("![a" * length + " [b](c)", "markdown", shouted)
        assert result.endswith("[B](c)")
        counts.append(len(skipped))
    assert counts[0] == counts[1]
