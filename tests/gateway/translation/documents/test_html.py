import re

import html5lib
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.translation.documents.html import slots
from gateway.translation.documents.segments import Anchor, Closing, Kept, Opening
from tests.support.documents import read, rewritten, shouted, translated

HOSTILE = """</p></title><script>x("'&amp; <!-- ]]> {{ a }} {% b %} <?php <% {"""
SIGNS = {Kept: "@", Opening: "[", Closing: "]", Anchor: "^"}
EXAMPLES = settings(derandomize=True, deadline=None, max_examples=40)


def shown(source):
    """Each segment, with a sign for each mark."""

    def sign(inline):
        return next((SIGNS[kind] for kind in SIGNS if isinstance(inline, kind)), inline)

    return ["".join(map(sign, segment.inlines)) for segment in read(source, "html").segments]


def shout(source):
    return rewritten(source, "html", shouted)[0]


def replaced(source, text):
    return rewritten(source, "html", lambda inlines: [text])[0]


@pytest.mark.parametrize(
    ("source", "want"),
    [
        ("<p>We will\n   <b>never</b> ask.</p>", ["We will [never] ask."]),
        ("<ul><li>One<li><a href=x>Two</a></ul><p>Three<p>Four", ["One", "Two", "Three", "Four"]),
        ("Run <code>a <b>b</b></code> or <a><kbd>c</kbd></a> now", ["Run @ or @ now"]),
        ("It is<!-- c --> so<sup><a href=#1>[1]</a></sup> here", ["It is^ so^ here"]),
        ("Ann Lee<br>Main Street<br/>", ["Ann Lee", "Main Street"]),
        ("We will never<br>\n ask you", ["We will never ^ask you"]),
        ("<a>Home</a> <a>about us</a>", ["Home", "about us"]),
        ("<a>Home</a> | <a>About</a>", ["Home", "About"]),
        ("<span>Title</span>\n<span>Subtitle</span>", ["Title", "Subtitle"]),
        ("<span>I met </span><span>John</span>", ["[I met ][John]"]),
        ("Use <my-link>this</my-link> now", ["Use [this] now"]),
        ("<b>One <i>two</b> three</i> four</u>", ["One ^two^ three^ four"]),
        ("Caf&eacute; &amp; tea&nbsp;&lt;3 &copy; &own;", ["Café & tea <3 @ @"]),
        ("Hi {{ a <b }} and <?= $b ?> or <%= c %>!", ["Hi @ and @ or @!"]),
        ("{% if a <b %}Yes{% else %}No{% endif %}", ["Yes", "No"]),
        ("One {{ two <b>three</b><script>f({a:{}})</script>", ["One {{ two [three]"]),
        ("<i class=icon></i> <img src=a> Home", ["Home"]),
        ("<title>A <b> c</title><select><option>D<option>E</select>", ["A <b> c", "D", "E"]),
        ("<p>one</p><p>12.5</p><p>&nbsp;</p>", ["one"]),
    ],
)
def test_a_sentence_runs_across_inline_markup_and_no_further(source, want):
    assert shown(source) == want


@pytest.mark.parametrize(
    "source",
    [
        "<script>if (a<b) x('</p>')</script>",
        "<script><!-- write('<script>a</script> b') --></script>",
        "<script src=a />b</script>",
        "<STYLE>p { color: red }</STYLE >",
        "<pre>a <b title=b>c</b></pre><samp>a</samp><textarea>a <p>b</textarea>",
        "<svg><title>a</title><style/><path/></svg><math><mi>x</mi></math>",
        "<!-- a -- > b --><!--><!doctype html><?xml a?>",
        "<div translate=no><div>a</div><p>b<img alt=c></div>",
        "<div class='a notranslate'>a</span></td>b</div>",
        "<p translate=NO title=a>b</p>",
        "<b><code>a</b>b</code>",
        "<p><code>a</p><p>b</code></p>",
        "<span translate=no><div>a</span>b</div></span>",
        "<?php echo '<p>a</p>'; ?><% if a > b %>{# a #}{{!-- <b>a</b> --}}{{ {'a': {'b': 1}} }}",
        "{% comment %}a{% endcomment %}{{#if a}}{{{ b }}}{{/if}}",
        "<a {% if a > b %}hidden{% endif %} href='{{ url('a') }}' title={{b}}></a>",
        "<input value=a><meta name=viewport content=a><html lang=en>",
    ],
)
def test_what_is_no_prose_stays_and_the_text_after_it_is_translated(source):
    assert rewritten(f"{source}<p>end", "html", shouted) == (f"{source}<p>END", [])


@pytest.mark.parametrize(
    "want",
    [
        "<div translate=no>a <b translate=yes>ONE</b> b</div>TWO",
        "<p translate=no>a<p>ONE",
        "<ul><li translate=no>a<ul><li>b</ul><li>ONE</ul>",
        "<table><tr translate=no><td>a<tr><td><code>b<td>ONE</table>",
        "<dl><dt class=notranslate>a<dd>ONE</dl>",
        "<img translate=no alt=a>ONE <span translate=no>b</span> TWO",
        "<?xml version='1.0'?><script src='a'/><p>ONE</p>",
        "<textarea placeholder='ONE'>a</textarea>",
        "<meta name=description content='ONE'><input type=button value='TWO' aria-label='SIX'>",
        "ONE <img src=a alt='TWO' title='SIX'> <a title='TEN {{ a }}'>ONE</a> TWO",
        "<a title='{% if a %}ONE{% else %} TWO {% endif %}'></a>",
        "\ufeff<p>\r\n  ONE\r\n  TWO&nbsp;SIX\u00a0TEN &#169; &amp; &rsquo;&hellip;\r</p>",
        "ONE TWO <br />\n SIX",
        "ONE http://a.example/?a=1&copy=2&amp;b=3 &lt;http://a.example/?c&d&gt;",
    ],
)
def test_only_the_prose_changes(want):
    source = want
    for word in ("one", "two", "six", "ten"):
        source = source.replace(word.upper(), word)
    assert shout(source) == want


def test_a_value_moves_with_its_tag():
    def swapped(inlines):
        one, picture, two, *value = shouted(inlines)
        return [picture, " ", one, two.strip(" "), *value]

    source = "<p>one <img alt='a cat'> two</p>"
    assert rewritten(source, "html", swapped)[0] == "<p><img alt='A CAT'> ONE TWO</p>"


def test_a_value_is_translated_where_its_sentence_comes_back_unchanged():
    result, _ = translated("Ann <img alt=cat> Lee", "html", lambda s: s.replace("cat", "Katze"))
    assert result == 'Ann <img alt="Katze"> Lee'


@pytest.mark.parametrize("value", ["a", "'a'", '"a"'])
def test_a_value_is_escaped_for_its_quotes(value):
    picture = html5lib.parseFragment(replaced(f"<img alt={value} src=b>", HOSTILE))[0]
    assert picture.attrib == {"alt": HOSTILE, "src": "b"}


def test_a_translation_opens_no_template_tag():
    result = replaced("<p>a{% endif %}", HOSTILE)
    assert re.findall(r"\{[{%#]|<[?%]", result) == ["{%"]
    assert html5lib.parseFragment(result)[0].text == HOSTILE + "{% endif %}"


def test_a_non_breaking_space_stays_with_its_number():
    source = "It is 10&nbsp;km from here to the town."
    assert replaced(source, "Bis zur Stadt sind es 10 km.") == "Bis zur Stadt sind es 10&nbsp;km."
    assert replaced(source, "十公里") == "十公里&nbsp;"


def test_a_page_in_a_legacy_charset_gets_references():
    assert (
        replaced("<meta charset=iso-8859-1>a", "é中") == "<meta charset=iso-8859-1>&#233;&#20013;"
    )
    assert replaced("<meta charset=UTF-8>a", "é中") == "<meta charset=UTF-8>é中"


@pytest.mark.parametrize(
    ("source", "warning"),
    [
        ("\n<!-- a", "comment on line 2 is never closed"),
        ("<a href='b>c", "tag on line 1 is never closed"),
        ("<p><code>a<p>b", "<code> on line 1 is never closed"),
        ("<script>a", "<script> on line 1 is never closed"),
        ("<svg><text>a</text></svg>", "SVG"),
        ("<![CDATA[a > b]]>", "CDATA"),
        ("<iframe srcdoc='<p>a'></iframe>", "srcdoc"),
        ("<input type=submit name=a value=b>", "submit button"),
        ("---\ntitle: a\n---\n", "front matter"),
    ],
)
def test_prose_that_is_left_is_reported(source, warning):
    result, (reported,) = rewritten(source, "html", shouted)
    assert result == source
    assert warning in reported


def test_a_fragment_need_not_be_balanced():
    source = "</td></div> one <details><summary>two"
    assert [source[slot.start : slot.end] for slot in slots(source, [])] == ["one", "two"]


def test_deep_nesting_needs_no_recursion():
    assert shout("<div><b>a " * 1500 + "<i>a " * 1500 + "</i>" * 1500).count("A") == 3000


WORDS = st.sampled_from(["one", "two words", " ", "\r\n ", ". ", "&amp; ", "caf&eacute;", "&nbsp;"])
LEAVES = st.sampled_from(
    [
        "<br>",
        "<img alt='a cat' src=a>",
        "<!-- a -->",
        "<code>a<i>b</i></code>",
        "<script>a<b</script>",
        "<span translate=no>a</span>",
        "<input placeholder=name>",
    ]
)


def elements(names, content):
    attributes = st.sampled_from(["", " title='a tip'", " class=a"])
    element = st.tuples(st.sampled_from(names), attributes, content)
    return element.map(lambda parts: "<{0}{1}>{2}</{0}>".format(*parts))


def joined(parts):
    return st.lists(parts, max_size=5).map("".join)


INLINE = st.recursive(
    joined(WORDS | LEAVES), lambda inner: joined(WORDS | elements(["b", "span", "em"], inner))
)
PAGES = joined(INLINE | elements(["p", "div", "li", "h1", "pre"], INLINE))
TAGS = ["<b>", "</b>", "<p>", "</p>", "<li>", "<a title=tip>", "</a>", "<div>", "</div>", "</i>"]
SOUP = st.lists(WORDS | LEAVES | st.sampled_from(TAGS), max_size=20).map("".join)
SCRAPS = st.lists(st.sampled_from([*"<>&;'\"=/{}%#?!- \na", *TAGS, "<a alt="])).map("".join)


def outline(source, change=str):
    """As html5lib sees it, with `change` made to the prose."""

    def visit(element, is_kept):
        is_kept |= element.tag in ("code", "pre", "script") or callable(element.tag)
        is_kept |= element.get("translate") == "no"
        return [
            element.tag,
            {key: value for key, value in element.items() if key in ("class", "src", "translate")},
            sorted(element.keys()),
            [visit(child, is_kept) for child in element],
            [text if is_kept else change(text) for text in texts(element)],
        ]

    def texts(element):
        return [element.text or "", *(child.tail or "" for child in element)]

    return visit(html5lib.parse(f"<body>{source}", namespaceHTMLElements=False), False)


@EXAMPLES
@given(PAGES | SOUP | SCRAPS)
def test_an_unchanged_translation_gives_the_same_bytes(source):
    assert rewritten(source, "html", list)[0] == source


@EXAMPLES
@given(PAGES | SOUP)
def test_a_browser_sees_the_same_tree_with_all_its_prose_changed(source):
    def spaced(text):
        return " ".join(text.split())

    want = outline(source, lambda text: spaced(text).upper())
    assert outline(shout(source), spaced) == want


@EXAMPLES
@given(PAGES | SOUP)
def test_hostile_text_stays_text(source):
    def hostile(inlines):
        return [each.replace("o", HOSTILE) if isinstance(each, str) else each for each in inlines]

    want = outline(source, lambda text: "".join(text.replace("o", HOSTILE).split()))
    result = rewritten(source, "html", hostile)[0]
    assert outline(result, lambda text: "".join(text.split())) == want


@settings(EXAMPLES, max_examples=15)
@given(PAGES)
def test_markup_survives_a_model_that_drops_stand_ins_and_the_loss_is_reported(page):
    def tags(source):
        return sorted(str(element.tag) for element in html5lib.parse(source).iter())

    source = f"{page}<p>Run <code>a</code> and {{{{ b }}}} now.</p>"
    result, warnings = translated(source, "html", lambda sentence: "</p><script>'\" <!--")
    assert tags(result) == tags(source)
    assert result.count("{{ b }}") == 1
    assert warnings
