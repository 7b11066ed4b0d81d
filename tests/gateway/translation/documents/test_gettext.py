import re
import shutil
import subprocess

import polib
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.errors import RequestError
from gateway.translation.documents.registry import read_document
from gateway.translation.documents.segments import DocumentError, Kept, text_of
from tests.support.documents import read, rewritten, shouted, translated

FEW = settings(derandomize=True, deadline=None, max_examples=15)
needs_gettext = pytest.mark.skipif(
    not (shutil.which("msgfmt") and shutil.which("xgettext")), reason="gettext is not installed"
)
MESSAGES = [
    ("", "The door is open."),
    ("", '\nSay "hello"\tto a \\ sign\n'),
    ("", "Read <b>all</b> of it.<br>Then sign."),
    ("", "A very long message that goes on and on, " * 3 + "and ends."),
    ("c-format", "Copied %d of %lu files to %s.\n"),
    ("c-format", "Done: 100%% of %-*s"),
    ("python-format", "Hello %(name)s, you have %(count)d left"),
    ("python-brace-format", "Hello {name}, use {{this}} {count:>3} times"),
    ("qt-format", "Open %1 in %2"),
    ("sh-format", "Cannot find $file in ${folder}"),
    ("java-format", "It''s {0} of {1}"),
]
HOSTILE = ['a" \\ msgstr "b', "50% of %s %(x)d %1 %n", "{x} { }} it's", "$HOME $", "<b>x</i> & y"]
CATALOGUES = st.lists(st.sampled_from(MESSAGES), min_size=1, max_size=5, unique=True)


def header(language="de", plural_forms="nplurals=2; plural=(n != 1);"):
    return (
        f'msgid ""\nmsgstr ""\n"Language: {language}\\n"\n'
        f'"Content-Type: text/plain; charset=UTF-8\\n"\n"Plural-Forms: {plural_forms}\\n"\n'
    )


def entry(msgid, flag="", msgstr=""):
    flags = f"#, {flag}\n" if flag else ""
    return f'\n{flags}msgid "{polib.escape(msgid)}"\nmsgstr "{msgstr}"\n'


def plural(singular="%d file", forms=("", "")):
    msgstrs = "".join(f'msgstr[{index}] "{text}"\n' for index, text in enumerate(forms))
    return f'\n#, c-format\nmsgid "{singular}"\nmsgid_plural "%d files"\n{msgstrs}'


def catalogue(messages):
    return header() + "".join(entry(msgid, flag) for flag, msgid in messages)


def msgstr(msgid, flag="", change=shouted):
    return polib.pofile(rewritten(header() + entry(msgid, flag), "po", change)[0])[0].msgstr


def assert_compiles(file):
    command = ["msgfmt", "-c", "-o", "-", "-"]
    result = subprocess.run(command, input=file.encode(), capture_output=True)
    assert result.returncode == 0, (result.stderr.decode(), file)


def backwards(inlines):
    marks = [inline for inline in inlines if isinstance(inline, Kept)]
    return [piece for mark in reversed(marks) for piece in (mark, " x ")][:-1] or shouted(inlines)


@FEW
@given(CATALOGUES, st.sampled_from(["\n", "\r\n", "\r"]), st.sampled_from(["", "\ufeff"]))
def test_each_msgstr_is_filled_and_nothing_else_changes(messages, newline, bom):
    source = bom + catalogue(messages).replace("\n", newline)
    assert rewritten(source, "po", list) == (source, [])
    assert translated(source, "po", str)[0] == source

    result, warnings = rewritten(source, "po", shouted)
    assert not warnings
    assert re.match(re.escape(source).replace(re.escape('msgstr ""'), "msgstr (?s:.*?)"), result)
    assert set(re.findall(r"\r\n?|\n", result)) == {newline}
    entries = polib.pofile(result.removeprefix(bom).replace(newline, "\n"))
    assert [each.msgid for each in entries] == [msgid for _, msgid in messages]
    assert all(each.msgid != each.msgstr for each in entries)
    assert all(each.msgid.upper() == each.msgstr.upper() for each in entries)


@needs_gettext
@pytest.mark.parametrize("text", HOSTILE)
def test_a_hostile_translation_that_drops_placeholders_still_compiles(text):
    source = catalogue(MESSAGES)
    result, warnings = translated(source, "po", lambda _: text)
    assert_compiles(result)
    assert warnings

    result, warnings = rewritten(source, "po", lambda inlines: [f"{text} ", *inlines])
    assert_compiles(result)
    assert not warnings
    for each in polib.pofile(result):
        assert each.msgstr not in ("", each.msgid)
        assert re.findall("<.*?>", each.msgstr) == re.findall("<.*?>", each.msgid)


@needs_gettext
@pytest.mark.parametrize("target", ["de", "fr", "ru", "ar", "zh_Hant", "pt_BR"])
def test_a_fresh_template_becomes_a_catalogue_that_compiles(target):
    program = 'printf(gettext("Hello %s\\n")); printf(ngettext("One file", "%d files", n), n);'
    command = ["xgettext", "-L", "C", "-o", "-", "-"]
    template = subprocess.run(command, input=program, capture_output=True, text=True).stdout
    assert "charset=CHARSET" in template
    assert rewritten(template, "po", list, target)[0] == template

    result, _ = rewritten(template, "po", lambda inlines: ["ü ", *inlines], target)
    assert_compiles(result)
    assert polib.pofile(result).percent_translated() == 100


@needs_gettext
def test_a_catalogue_with_no_header_gets_one():
    result, _ = rewritten(plural(), "po", lambda inlines: ["ü ", *inlines])
    assert_compiles(result)
    assert polib.pofile(result).metadata["Language"] == "de"


def test_translations_comments_and_obsolete_entries_keep_their_bytes():
    kept = (
        '\n# a note\n#. for you\n#: a.c:1\nmsgctxt "menu"\nmsgid ""\n"Op"\n  "en"\nmsgstr  "Auf"\n'
        '\n#, fuzzy\n#| msgid "Shut"\nmsgid "Close"\nmsgstr "Zu"\n'
        '\n#, c-format\n#~ msgid "Old"\n#~ msgstr ""\n'
    )
    result, warnings = rewritten(header() + kept + entry("5% off"), "po", shouted)
    assert result == header() + kept + entry("5% off", msgstr="5% OFF")
    assert "1 fuzzy" in warnings[0]


def test_a_message_that_stays_the_same_is_filled_with_itself():
    msgids = ["OK", "%s: %s", "42", "%Y-%m-%d", " ", "Yes"]
    result, _ = rewritten(header() + "".join(map(entry, msgids)), "po", shouted)
    assert [each.msgstr for each in polib.pofile(result)] == [*msgids[:-1], "YES"]


@pytest.mark.parametrize(
    ("target", "language", "forms", "warns"),
    [
        ("deu_Latn", "de", ["%d FILE", "%d FILES"], False),
        ("zh_Hant", "zh_TW", ["%d FILES"], False),
        ("sr_Latn", "sr@latin", ["%d FILE", "%d FILES", "%d FILES"], True),
        ("lv", "lv", ["%d FILES", "%d FILE", "%d FILES"], True),
        ("arb_Arab", "ar", ["%d FILES", "%d FILE", *["%d FILES"] * 4], True),
        ("ace", "ace", ["%d FILE", "%d FILES"], True),
    ],
)
def test_plurals_get_the_forms_of_the_target(target, language, forms, warns):
    source = header("", "nplurals=INTEGER; plural=EXPRESSION;") + plural()
    result, warnings = rewritten(source, "po", shouted, target)
    parsed = polib.pofile(result)
    assert parsed.metadata["Language"] == language
    assert parsed.metadata["Plural-Forms"].startswith(f"nplurals={len(forms)};")
    assert list(parsed[0].msgstr_plural.values()) == forms
    assert bool(warnings) == warns


@pytest.mark.parametrize(("target", "first"), [("de", "ONE FILE"), ("ru", "%d FILES")])
def test_a_singular_with_no_number_is_not_used_for_twenty_one(target, first):
    result, _ = rewritten(header("") + plural("One file"), "po", shouted, target)
    assert polib.pofile(result)[0].msgstr_plural[0] == first


def test_a_catalogue_in_the_target_keeps_its_header_and_the_forms_that_it_has():
    start = header("pt_BR", "nplurals=2; plural=(n > 1);")
    result, _ = rewritten(start + plural(forms=("%d arquivo", "")), "po", shouted, "por_Latn")
    assert result == start + plural(forms=("%d arquivo", "%d FILES"))


def test_a_header_field_is_set_even_if_it_runs_over_several_strings():
    start = header().replace("charset=UTF-8", 'char"\n"set=ISO-8859-1')
    assert rewritten(start + entry("Yes"), "po", shouted)[0].startswith(header())


@pytest.mark.parametrize(("language", "target"), [("fr", "de"), ("zh_CN", "zh_Hant")])
def test_translations_into_another_language_are_not_mixed_with_the_target(language, target):
    source = header(language) + entry("Yes", msgstr="Oui") + entry("No")
    with pytest.raises(RequestError, match=f"{language}.*template"):
        read_document(source, None, target)


def test_an_english_catalogue_serves_as_a_template():
    result, _ = rewritten(header("en") + entry("Yes", msgstr="Yes"), "po", shouted)
    assert result == header("de") + entry("Yes", msgstr="YES")


@pytest.mark.parametrize(
    ("flag", "msgid", "expected"),
    [
        ("c-format", "Put %s in %.*f or %m", "%m x %3$.*2$f x %1$s"),
        ("c-format", "Put %1$s in %2$s", "%2$s x %1$s"),
        ("python-brace-format", "Put {} in {:>3}", "{1:>3} x {0}"),
        ("python-format", "Put %(a)s in %(b)s", "%(b)s x %(a)s"),
    ],
)
def test_reordered_placeholders_keep_their_arguments(flag, msgid, expected):
    assert msgstr(msgid, flag, backwards) == expected


@pytest.mark.parametrize("flag", ["python-format", ""])
def test_reordered_placeholders_that_can_have_no_number_leave_the_entry_empty(flag):
    source = header() + entry("Put %s in %s", flag)
    result, warnings = rewritten(source, "po", backwards)
    assert result == source
    assert "reorders" in warnings[0]


def test_a_percent_sign_or_a_brace_from_the_model_is_shown_as_it_is():
    def adding(inlines):
        return [*inlines, " 5% {x}"]

    assert msgstr("Got %s", "python-format", adding) % "it" == "Got it 5% {x}"
    assert msgstr("Got {}", "python-brace-format", adding).format("it") == "Got it 5% {x}"


def test_an_address_with_a_placeholder_in_it_stays_whole():
    address = "https://example.org/a%%20b?q=%s&lang=en"
    assert msgstr(f"See {address} now", "c-format") == f"SEE {address} NOW"


def test_the_column_of_options_in_a_help_text_is_no_part_of_a_sentence():
    text = "Options:\n  -a, --all    show all\n  -v           say more\n"
    assert msgstr(text) == "OPTIONS:\n  -a, --all    SHOW ALL\n  -v           SAY MORE\n"


def test_an_ampersand_in_markup_is_read_and_written_as_an_entity():
    replies = {"Terms & fees": ["Preise & <Regeln"]}
    result = msgstr("Terms &amp; fees", change=lambda inlines: replies[text_of(inlines)])
    assert result == "Preise &amp; ＜Regeln"


def test_an_angle_bracket_of_the_source_stays_though_it_starts_no_tag():
    assert msgstr("Use <name[,name]> here") == "USE <NAME[,NAME]> HERE"


def test_a_wrapped_message_is_one_sentence_and_is_wrapped_again():
    source = header() + entry("We will never ask\nyou for it.\n")
    replies = {"We will never ask you for it.": "Wir werden Sie nie danach fragen."}
    result, _ = translated(source, "po", replies.__getitem__)
    assert polib.pofile(result)[0].msgstr == "Wir werden Sie nie\ndanach fragen.\n"


@pytest.mark.parametrize(
    ("msgid", "seen", "reply", "expected"),
    [
        ("_File", "File", "Datei", "_Datei"),
        ("E&xit", "Exit", "Ende & exit", "Ende && e&xit"),
        ("Save _As…", "Save As…", "Speichern als…", "Speichern _als…"),
        ("&Open...", "Open...", "打开...", "打开(&O)..."),
        ("Ask AT&T", "Ask AT&T", "Frag AT&T", "Frag AT&T"),
    ],
)
def test_an_accelerator_is_hidden_from_the_model_and_put_back(msgid, seen, reply, expected):
    assert msgstr(msgid, change=lambda inlines: [{seen: reply}[text_of(inlines)]]) == expected


def test_a_name_with_an_underscore_is_no_accelerator():
    assert msgstr("Set user_name first") == "SET user_name FIRST"


@pytest.mark.parametrize(
    ("source", "where"),
    [
        ("Dear reader", "line 1, column 1"),
        ('msgid "a"\nmsgstr "b', "line 2, column 1"),
        ('msgid "a"\n\nmsgid "b"\nmsgstr ""', "line 3, column 1"),
        ('msgid "a"\nmsgid_plural "b"\nmsgstr[1] ""', "line 3, column 1"),
        ('msgid "a"', "the file ends"),
    ],
)
def test_a_broken_catalogue_is_refused_with_the_place(source, where):
    with pytest.raises(DocumentError, match=where):
        read(source, "po")


def test_the_branches_of_a_java_choice_are_translated_and_stay_branches():
    def change(inlines):
        return [*shouted(inlines), " l'a|b"]

    source = '#, java-format\nmsgid "{0,choice,0#it\'\'s none|1<{0,number} cats}."\nmsgstr ""\n'
    result, _ = rewritten(header() + source, "po", change)
    assert "{0,choice,0#IT’S NONE l’a｜b|1<{0,number} CATS l’a｜b}. l''a|b" in result


def test_a_directive_in_an_attribute_is_numbered_with_the_others():
    def change(inlines):
        return shouted(inlines if isinstance(inlines[0], str) else inlines[::-1])

    source = '#, c-format\nmsgid "%d of <img alt=\'Cat %s\'>"\nmsgstr ""\n'
    assert "<img alt='CAT %2$s'> OF %1$d" in rewritten(header() + source, "po", change)[0]
