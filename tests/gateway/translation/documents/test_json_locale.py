import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.translation.documents.segments import DocumentError, Kept, text_of
from tests.support.documents import read, rewritten, shouted, translated

FEW = settings(derandomize=True, deadline=None, max_examples=15)
SHOUTED = {
    'Say "café" \\ now\n': 'SAY "CAFÉ" \\ NOW\n',
    "Hello {{name}}, {{- raw}} and {{n, number}}": "HELLO {{name}}, {{- raw}} AND {{n, number}}",
    'See $t(a.b, {"count": {{n}} }) too': 'SEE $t(a.b, {"count": {{n}} }) TOO',
    "Read <0>the terms</0> or <1/>": "READ <0>THE TERMS</0> OR <1/>",
    'Go <a href="/x?a=1&amp;b">home</a>&nbsp;now': 'GO <a href="/x?a=1&amp;b">HOME</a>&nbsp;NOW',
    "no cars | one car | {n} cars": "NO CARS | ONE CAR | {n} CARS",
    "Ask @:team.name or @.lower:boss at {'@'}": "ASK @:team.name OR @.lower:boss AT {'@'}",
    "Got %s of %(all)d, or %{some}": "GOT %s OF %(all)d, OR %{some}",
    "It''s '{literal}' on {day, date, short}": "IT''S '{literal}' ON {day, date, short}",
    "Has {n, plural, offset:1 =0 {none} other {# cats of {who}}} here": (
        "HAS {n, plural, offset:1 =0 {NONE} other {# CATS OF {who}}} HERE"
    ),
    "{g, select, male {He has {n, plural, other {# hats}}} other {They}}": (
        "{g, select, male {HE HAS {n, plural, other {# HATS}}} other {THEY}}"
    ),
}
HOSTILE = ['", "x": "\\', "{{x}} {y} } {", "<b>x</b> <0>", "$t(x) @:y a | b", "%s %(x)d x"]
TREES = st.recursive(
    st.sampled_from([*SHOUTED, 1.5, None, True]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["title", 'a "b"', "é:", ""]), inner, max_size=3)
    ),
    max_leaves=6,
)


def mapped(tree, change):
    if isinstance(tree, dict):
        return {key: mapped(value, change) for key, value in tree.items()}
    if isinstance(tree, list):
        return [mapped(value, change) for value in tree]
    return change(tree) if isinstance(tree, str) else tree


def syntax_in(message):
    return sorted(re.findall(r"[{}|@<]|\$t\(|%[s(]", message))


def value(message, change=shouted):
    result, _ = rewritten(json.dumps({"key": message}), "json", change)
    return json.loads(result)["key"]


@FEW
@given(TREES, st.sampled_from([None, 2, "\t"]), st.booleans(), st.sampled_from(["", "\ufeff"]))
def test_only_the_prose_in_values_changes(tree, indent, ensure_ascii, bom):
    def dumped(tree):
        text = json.dumps(tree, indent=indent, ensure_ascii=ensure_ascii)
        return bom + text.replace("\n", "\r\n")

    source = dumped(tree)
    assert rewritten(source, "json", list) == (source, [])
    assert translated(source, "json", str)[0] == source
    assert rewritten(source, "json", shouted) == (dumped(mapped(tree, SHOUTED.get)), [])


@pytest.mark.parametrize("text", HOSTILE)
def test_a_hostile_translation_makes_no_placeholder_and_loses_none(text):
    source = json.dumps(list(SHOUTED))
    by_pipeline, losses = translated(source, "json", lambda _: text)
    direct, warnings = rewritten(source, "json", lambda inlines: [f"{text} ", *inlines])
    assert losses
    assert not warnings
    assert set(json.loads(direct)).isdisjoint(SHOUTED)
    for result in (by_pipeline, direct):
        assert list(map(syntax_in, json.loads(result))) == list(map(syntax_in, SHOUTED))


def test_numbers_spacing_and_duplicate_keys_keep_their_bytes():
    source = '{ "a" :"yes",\n"a": ["yes" ,1.50, 1E400, -0, ' + "9" * 5000 + "] }"
    assert rewritten(source, "json", shouted)[0] == source.replace("yes", "YES")


@pytest.mark.parametrize(
    ("literal", "expected"),
    [
        ("plain", "ü/😀'"),
        ("café", "ü/😀'"),
        (r"caf\u00e9", r"\u00fc/\ud83d\ude00'"),
        (r"caf\u00E9 \/ \u0027", r"\u00FC\/\uD83D\uDE00\u0027"),
    ],
)
def test_the_translation_is_escaped_as_the_file_is(literal, expected):
    assert rewritten(f'["{literal}"]', "json", lambda _: ["ü/😀'"])[0] == f'["{expected}"]'


def test_half_a_surrogate_pair_stays_an_escape():
    assert rewritten(r'["é \ud800 a"]', "json", shouted)[0] == r'["É \ud800 A"]'


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Open {name}", "Ouvrir l’{name} d'ici"),
        ("It''s {name}", "Ouvrir l''{name} d''ici"),
        ("Open <icon/>", "Ouvrir l’<icon/> d'ici"),
        ("Open {{name}}", "Ouvrir l'{{name}} d'ici"),
        ("{n, plural, other {Open #}}", "{n, plural, other {Ouvrir l’# d'ici}}"),
    ],
)
def test_an_apostrophe_never_quotes_a_placeholder(message, expected):
    def french(inlines):
        return ["Ouvrir l'", inlines[-1], " d'ici"] if text_of(inlines) else inlines

    assert value(message, french) == expected


def test_a_placeholder_may_touch_the_letters_of_an_unspaced_script():
    assert value("Wait %1", lambda inlines: ["等", inlines[-1], "秒"]) == "等%1秒"


def test_a_branch_gets_no_new_number_sign_and_cannot_quote_its_end():
    def change(inlines):
        return ["# po'"] if text_of(inlines) else inlines

    assert value("{n, plural, other {Some}}", change) == "{n, plural, other {＃ po’}}"


def test_the_sentence_around_a_plural_is_translated_whole():
    document = read('["You have {n, plural, one {a cat} other {# cats}} at home."]', "json")
    texts = [text_of(segment.inlines) for segment in document.segments]
    assert texts == ["You have  at home.", "a cat", " cats"]


@pytest.mark.parametrize(
    "message", ["{n, plural, one {a cat} other {cats}", "{n, select, other {" * 50 + "}}" * 50]
)
def test_a_plural_that_cannot_be_read_stays_and_is_reported(message):
    source = json.dumps([message])
    result, warnings = rewritten(source, "json", shouted)
    assert result == source
    assert "left untranslated" in warnings[0]


def test_unnumbered_placeholders_that_change_places_keep_the_original():
    def swap(inlines):
        first, second = (inline for inline in inlines if isinstance(inline, Kept))
        return [second, " hat ", first]

    result, warnings = rewritten('["Put %s in %s"]', "json", swap)
    assert result == '["Put %s in %s"]'
    assert "reorders" in warnings[0]


def test_chrome_messages_keep_their_descriptions_and_placeholders():
    placeholders = {"user": {"content": "$1", "example": "Our friend"}}
    entry = {"message": "Pay $$5, $user$", "description": "A bill", "placeholders": placeholders}
    result, _ = rewritten(json.dumps({"pay": entry}), "json", shouted)
    assert json.loads(result) == {"pay": entry | {"message": "PAY $$5, $user$"}}


def test_a_description_in_an_ordinary_file_is_translated():
    tree = {"error": {"title": "Oh", "message": "Gone", "description": "Try again"}}
    assert json.loads(rewritten(json.dumps(tree), "json", shouted)[0]) == mapped(tree, str.upper)


def test_arb_metadata_stays_and_its_locale_is_pointed_out():
    tree = {"@@locale": "en", "hi": "Hello {name}", "@hi": {"description": "A greeting"}}
    result, warnings = rewritten(json.dumps(tree), "json", shouted)
    assert json.loads(result) == tree | {"hi": "HELLO {name}"}
    assert "@@locale" in warnings[0]


@pytest.mark.parametrize("tree", [{"cat_one": "A cat"}, ["{n, plural, other {cats}}"]])
def test_plural_forms_that_the_source_lacks_are_pointed_out(tree):
    assert "3 plural forms" in rewritten(json.dumps(tree), "json", shouted, "pl")[1][0]
    assert not rewritten(json.dumps(tree), "json", shouted, "fr")[1]


def test_values_that_are_no_prose_stay():
    values = ["https://example.org/a", "/help", "#ffaa00", "rgb(0, 0, 0)", "12px", "userName"]
    values += ["user_name", "app.title", "en-US", "ltr", "image/png", "Ctrl+s", "%d %b %Y"]
    values += ["yyyy-MM-dd", "MMM d, y 'at' h:mm a", "dddd, MMMM Do YYYY", "M/d/y"]
    assert [value(each) for each in values] == values


def test_short_words_are_prose():
    words = ["cancel", "Add", "add", "Hmm", "sign-in", "Yes/No", "Done.", "Do", "a day", "Name:"]
    assert [value(word) for word in words] == [word.upper() for word in words]


@pytest.mark.parametrize(
    ("source", "where"),
    [
        ('{\n  "a": "b",\n  "c" "d"}', "line 3, column 7"),
        ('\ufeff{"a": oops}', "line 1, column 7"),
        ('{\r"a": NaN}', "line 2, column 6"),
        ('{"a": "b', "line 1, column 7"),
        ("", "line 1, column 1"),
        ("[" * 5000, "nested over 200 deep"),
    ],
)
def test_invalid_json_is_refused_with_the_place(source, where):
    with pytest.raises(DocumentError, match=where):
        read(source, "json")


@pytest.mark.parametrize(
    "tree",
    [
        {"error": {"message": "Gone", "description": "Try again"}},
        {"title": "Gone", "@mentions": {"empty": "Try again"}},
    ],
)
def test_what_only_looks_like_metadata_is_reported(tree):
    result, (warning,) = rewritten(json.dumps(tree), "json", shouted)
    assert "GONE" in result
    assert "left untranslated. The first is 'Try again'" in warning


def test_a_dollar_is_not_doubled_in_a_file_that_only_looks_like_chromes():
    assert "PAY IN $ NOW" in rewritten('{"a": {"message": "Pay in $ now"}}', "json", shouted)[0]


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ('<img src="a.png" alt="A cat">', '<img src="a.png" alt="A CAT">'),
        ("<p title='Hi {{name}}'>Go</p>", "<p title='HI {{name}}'>GO</p>"),
        ('<a :title="go" title="Go">on</a>', '<a :title="go" title="GO">ON</a>'),
        ('Use <b translate="no">Acme</b> now', 'USE <b translate="no">Acme</b> NOW'),
        ("Has {0,choice,0#none|1<{0} cats}", "HAS {0,choice,0#NONE|1<{0} CATS}"),
        ("{1} One cat|[2,*] :count cats", "{1} ONE CAT|[2,*] :count CATS"),
        ("Hello [[name]], note:this", "HELLO [[name]], NOTE:THIS"),
    ],
)
def test_prose_is_told_from_markup_also_inside_it(message, expected):
    assert value(message) == expected


def test_a_translation_cannot_end_its_attribute():
    def change(inlines):
        return ['"a" l\'b>'] if text_of(inlines) else inlines

    expected = """<img alt="&quot;a&quot; l'b＞" title='"a" l’b＞'>"""
    assert value("""<img alt="Cat" title='Cat'>""", change) == expected


@pytest.mark.parametrize("words", ["<no name given>", "{not set yet}"])
def test_words_that_are_taken_for_markup_are_reported(words):
    result, (warning,) = rewritten(json.dumps([f"By {words}"]), "json", shouted)
    assert json.loads(result) == [f"BY {words}"]
    assert words in warning
