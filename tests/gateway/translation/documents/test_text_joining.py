import textwrap

import pytest

from gateway.translation.documents.segments import source_of
from tests.support.documents import read, rewritten

STORY = [
    "The ferry left Dover at six in the morning with Captain Anne Marsh on the bridge.",
    "She had asked Dr. Okafor - a friend from the U.S. Navy - to look at the well-worn engine.",
    "It carried 412 passengers, 96 cars and the Royal Liverpool Philharmonic Orchestra to Calais.",
    'One of them said: "The sea was calm, and nobody on board expected to be late that day."',
    "The company, which was founded by Henry Clay in 1928, has eleven ships and runs route 12.",
]
GESCHICHTE = [
    "Die Fähre verließ den Hafen am 3. Oktober mit Kapitänin Anna Marsch auf der Brücke.",
    "Sie hatte ihren alten Freund gebeten, sich vor der Abfahrt die Maschine genau anzusehen.",
    "An Bord waren viele Fahrgäste, einige Autos und ein großes Orchester aus dem 19. Bezirk.",
    "Das Meer war ruhig, und niemand rechnete an diesem Tag mit einer längeren Verspätung.",
]


def texts(source, format_name="text"):
    return [source_of(segment.inlines) for segment in read(source, format_name).segments]


def folded(text, width):
    """As `fold -s` does it: the space stays at the line's end."""
    return " \n".join(textwrap.wrap(text, width - 1, break_on_hyphens=False))


@pytest.mark.parametrize("fill", [textwrap.fill, folded])
@pytest.mark.parametrize("sentences", [STORY, GESCHICHTE])
def test_no_sentence_is_cut_at_any_width(fill, sentences):
    for width in range(30, 82, 3):
        assert texts(fill(" ".join(sentences), width)) == [" ".join(sentences)]
        for gap in ("\n", "\n\n"):
            assert texts(gap.join(fill(each, width) for each in sentences)) == sentences


@pytest.mark.parametrize(
    "source",
    [
        "We will never\nask you for your password.",
        "We will never\r\nask you for your password",
        "We will never\rask you for your password or for the number of your card.",
        "We will never \nask you for your password.",
        "The old man who lives next\ndoor has never seen\nthe sea.",
        "the old man who lives next\ndoor has never seen\nthe sea.",
        "Yesterday I spoke to\nJohn about the new house.",
        "Please send the letter to\nJohn Smith in\nNew York.",
        "Yesterday evening we visited\nJohn Smith at home.",
        "My brother said that\nI should come early.",
        "Please ask Dr.\nLee about it.",
        "Bring some fruit, e.g.\napples or pears.",
        "The train has about\n400 seats for its passengers.",
        "The price has risen to\n12. That is too much.",
        "If it rains,\nwe will stay at home.",
        "In the morning,\nwe will leave.",
        "However,\nthe results were wrong.",
        "Thank you for your order,\nwhich we will ship tomorrow.",
        "Please visit\nhttps://example.com for more details.",
        "For more details please visit\nhttps://example.com.",
        "Edit the file\nconfig.yaml and restart.",
        "We will never\n    ask you for your password.",
        "We will never " + "ever " * 25 + "ask\nyou for your password.",
        "If you did not ask for this, please contact our\nSupport Team at once",
        "The book is by John F.\nKennedy and his brother.",
        "You will find it on pp.\n12 and 13 of the book.",
        "Wir fragen Sie nie nach\nIhrem Passwort.",
        "Der alte Mann hat das große\nMeer noch nie gesehen.",
        "The Bells of the Old Cathedral Fall Silent as Many Churches\nStruggle",
        "Bei einigen Abgeordneten löst der\nVorschlag, den Titel im nächsten\n"
        "Jahr zu ändern, große Sorge\naus.",
        "Мы никогда не\nспросим ваш пароль.",
        "لن نطلب منك أبدا\nكلمة المرور الخاصة بك.",
        "हम आपसे कभी भी आपका\nपासवर्ड नहीं मांगेंगे।",
        "우리는 절대로 당신의\n비밀번호를 묻지 않습니다.",
        "THE SOFTWARE IS PROVIDED WITHOUT\nWARRANTY OF ANY KIND.",
        "You can find the whole guide at\nhttps://example.org/guide\nif you need it.",
        "We check the pre-\nand post-war figures.",
        "We will <b>never\nask</b> you for your password.",
        "The door is open. We will never\nask you for it. Please come in\nand sit down.",
    ],
)
def test_a_wrapped_sentence_is_one_segment(source):
    assert texts(source) == [" ".join(source.split())]
    assert len(texts(source, "lines")) == len(source.splitlines())


@pytest.mark.parametrize(
    ("source", "joined"),
    [
        ("我们绝不会向您\n索要您的密码。", "我们绝不会向您索要您的密码。"),
        (
            "パスワードを尋ねることは、\n決してありません。",
            "パスワードを尋ねることは、決してありません。",
        ),
        ("He is a well-\nknown writer.", "He is a well-known writer."),
        ("We need a transla-\ntion of it.", "We need a translation of it."),
        ("The gar-\nden is a big garden.", "The garden is a big garden."),
        ("It is a big gar\xad\nden.", "It is a big garden."),
        ("We met the Anglo-\nSaxon kings.", "We met the Anglo-Saxon kings."),
    ],
)
def test_no_space_is_put_where_the_writer_had_none(source, joined):
    assert texts(source) == [joined]


@pytest.mark.parametrize(
    "source",
    [
        "Hi.\nHo.",
        "hello there.\nhow are you?",
        "apple\nbanana\ncherry",
        "Shopping list\nmilk\neggs\nbread",
        "Things to buy\nfresh milk\nbrown eggs",
        "open the file\nsave the file\nclose the window",
        "open the file\nsave all the files\nlog in\nlog out\nare you sure?",
        "Show all of the hidden files\nno such file\nSave\nuse colours\nQuit\nThe disk is full.",
        "Sign in\nSign out\nAre you sure?",
        "Sign in\nForgot your password?",
        "The door is open\nThe train is late\nMy dog is old",
        "the weather is very nice in the south today\nmy brother works in a large hospital\n"
        "she bought three apples at the market\nwe are going to the cinema on Friday",
        "Important notice for guests\nThe door is open.",
        "Release Notes\nVersion two is faster.",
        "Our new phones\niPhone cases are sold here.",
        "Jane Doe\n12 High Street\nLondon SW1A 1AA\nUnited Kingdom",
        "Musterfirma GmbH\nz. Hd. Frau Weber\nHauptstraße 5\n10115 Berlin",
        "Dear Anna,\nthank you for your letter.\nBest regards,\nJohn",
        "Sehr geehrte Damen und Herren,\nvielen Dank für Ihren Brief.",
        "Hi all,\nthe meeting is off.",
        "Hi John\nthanks for the letter.",
        "See you soon,\nyour friend Anna",
        "I have a dog.\n3 men came to see it.",
        "I live in the U.S.\nMy brother lives in Spain.",
        "We chose plan B.\nNobody liked it.",
        "Frequently asked questions\nWhere is my order?",
        "Thank you very much,\nJohn Smith\nHead of Sales\njohn@example.com",
        "Name: Jane Doe\nRole: head of the sales team\nNote: away until Monday.",
        "The wind is walking on the hill,\nThe river runs below,\nAnd all the sleeping town is"
        " still\nBeneath the falling snow.",
        "Roses are red,\nviolets are blue,\nsugar is sweet,\nand so are you.",
        "第一章\n很久以前有一位老人住在海边。",
        "打开文件\n保存文件\n关闭窗口",
        "床前明月光，\n疑是地上霜。\n举头望明月，\n低头思故乡。",
        "This line ends in a break  \nand this one is the next line of it.",
    ],
)
def test_lines_that_were_ended_on_purpose_are_kept(source):
    assert texts(source) == [line.strip() for line in source.splitlines()]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("- one thing\n- another thing.", ["one thing", "another thing."]),
        ("We need a\n- pen\n- book", ["We need a", "pen", "book"]),
        ("1. We will never\n   ask for it.\n2. Go on.", ["We will never ask for it.", "Go on."]),
        ("* fix the crash when\n  saving\n* add tests", ["fix the crash when saving", "add tests"]),
        ("ii. We will never\n    ask for it;", ["We will never ask for it;"]),
        ("A. Lincoln was\nborn in a cabin.", ["A. Lincoln was born in a cabin."]),
        ("How we work\n===========\nwe never ask.", ["How we work", "we never ask."]),
        ("How we work\n===\nwe never ask.", ["How we work", "we never ask."]),
        ("# How we work\nwe never ask.", ["How we work", "we never ask."]),
        ("# We will never\n# ask for it.", ["We will never ask for it."]),
        (">> We will never\n>> ask.\n> and why\nnot?", ["We will never ask.", "and why", "not?"]),
        ("Name\tthe price\nsmall box\tnothing.", ["Name", "the price", "small box", "nothing."]),
        ("Red pen  in stock\nink      sold out", ["Red pen", "in stock", "ink", "sold out"]),
        ("| Name | Age |\n|---|---|\n| old man | ten |", ["Name", "Age", "old man", "ten"]),
        ("-v    Print more of\n      the details.", ["-v", "Print more of the details."]),
        ("It is late.  We will never\nask for it.", ["It is late.  We will never ask for it."]),
        ("<p>We will never\nask.</p><p>Go on.</p>", ["We will never ask.", "Go on."]),
        ("-- \nHead of research\ntel. 020 7946 0000", ["Head of research", "tel. 020 7946 0000"]),
        ("We will never<br>\nask for it.", ["We will never", "ask for it."]),
        (
            "From: Ann <ann@example.org>\nDate: Mon, 3 May 2021\nSubject: Re: the plan\n\nHello.",
            ["the plan", "Hello."],
        ),
    ],
)
def test_the_layout_is_no_part_of_the_prose(source, expected):
    assert texts(source) == expected


def test_a_heading_and_a_signature_stay_apart_from_a_wrapped_text():
    body = " ".join(STORY)
    source = f"A day at sea\n{textwrap.fill(body, 60)}\nKind regards,\nAnne\n-- \nAnne Marsh"
    expected = ["A day at sea", body, "Kind regards,", "Anne", "Anne Marsh"]
    assert texts(source) == expected


def test_a_headline_that_fills_its_line_stays_apart():
    headline = "Storm Keeps Ferries in Dover While Thousands Wait Outside"
    lines = [headline, "Travellers had to sleep in their cars.", *STORY]
    assert texts("\n".join(textwrap.fill(line, 58) for line in lines)) == lines


@pytest.mark.parametrize("line_end", ["\n", "\r\n", " \n"])
@pytest.mark.parametrize(
    ("first", "rest"),
    [("", ""), ("    ", ""), ("  - ", "    "), ("> > ", "> > "), ("> 1. ", ">    ")],
)
def test_the_translation_is_wrapped_as_its_source_was(first, rest, line_end):
    def filled(text):
        lines = textwrap.wrap(text, 50, initial_indent=first, subsequent_indent=rest)
        return line_end.join(lines) + "\n"

    source = filled("We go " * 40 + "to it.")
    assert max(map(len, source.replace(" \n", "\n").splitlines())) >= 48
    translation = "Wir gehen heute " * 20 + "dorthin."
    result, _ = rewritten(source, "text", lambda _: [translation])
    assert result == filled(translation)


def test_wrapping_breaks_no_code_span_and_starts_no_list():
    translation = "aaaa bbbb cccc dddd - `git commit --all` eeee ffff gggg hhhh 12. iiii"
    result, _ = rewritten(
        "We will never ask\nyou for your number.", "text", lambda _: [translation]
    )
    assert result.split() == translation.split()
    assert "`git commit --all`" in result
    assert not any(line.startswith(("- ", "12.")) for line in result.splitlines())


def test_chinese_is_wrapped_by_columns_and_no_line_starts_with_a_stop():
    result, _ = rewritten(
        "We will never ask\nyou for your number.", "text", lambda _: ["密码。" * 9]
    )
    assert result.splitlines() == ["密码。密码。密码。密", "码。密码。密码。密", "码。密码。密码。"]


def test_only_a_wrapped_segment_waits_for_its_whole_translation():
    segments = read("Hi.\n\nWe will never\nask you for it.", "text").segments
    assert [segment.verbatim for segment in segments] == [True, False]
