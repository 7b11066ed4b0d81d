"""What never reaches the model as itself, the glossary, and sentences that repeat."""

import pytest

from gateway.translation.protected import protected_spans
from tests.support.documents import translated

FRAMES = [
    "Use {} here.",
    "Use {}.",
    "Use it ({}), please.",
    "请用 {}。",
    "请用{}打开它。",
    "{}에서 보세요.",
]


@pytest.mark.parametrize(
    "kept",
    [
        "https://example.com/orders?id=42&lang=en",
        "https://example.org/wiki/Mole_(unit)",
        "www.example.org",
        "example.org/help",
        "first.last+tag@example.co.uk",
        "127.0.0.1:8000/v1",
        "/etc/hosts",
        "~/.config/app.toml",
        "./run",
        "src/main.py",
        "src/gateway/engine",
        "tel:+1-555-0100",
        "123e4567-e89b-12d3-a456-426614174000",
        "6280d88",
        r"C:\Program Files\App\app.exe",
        r"\\server\share",
        "README.md",
        "résumé.pdf",
        "docs/отчёт.txt",
        "IMG_001.JPG",
        "main.c",
        "C:/Users/me",
        "o'hara@example.com",
        "https://zh.wikipedia.org/wiki/猫/a",
        ".env",
        "`a b`",
        "``a ` b``",
        "{{ user.name }}",
        "{% if a %}",
        "{0}",
        "{}",
        "{count:>3d}",
        "${total}",
        "%s",
        "%1$s",
        "%(name)s",
        "%.2f",
        "%1",
        "%PATH%",
        "$HOME",
        "max_tokens",
        "close()",
        "--dry-run",
        "@maria",
        ":tada:",
        "👍🏽",
        "👩‍👩‍👧",
        "🇩🇪",
        "1️⃣",
    ],
)
@pytest.mark.parametrize("frame", FRAMES)
def test_it_is_found_whole_and_without_its_neighbours(kept, frame):
    text = frame.format(kept)
    assert [text[start:end] for start, end in protected_spans(text)] == [kept]


@pytest.mark.parametrize(
    "prose",
    [
        "Tea and/or coffee, 24/7, at 50 km/h on 1/2/2024.",
        "It rose by 5%, or 50% of US$3.50; e.g. at 9 a.m. in the U.S.",
        "Wait...what? Well -- no, a well-known one.",
        "The ratio is 3:2:1 at 10:30:00.",
        "Ein 100%iger Erfolg, z.B. heute.",
        "Die Schüler_innen zahlen 5 €/h oder $9 /month.",
        "I don`t know, but it`s tea w/ milk.",
        "Plus de 5 %d'entre eux, et 20 %des salarié.es.",
        "Т.е. он пришёл и/или ушёл, 5 км/ч.",
    ],
)
def test_prose_is_left_to_the_model(prose):
    assert list(protected_spans(prose)) == []


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("见 https://example.org/wiki/C语言 一文", "https://example.org/wiki/C语言"),
        ("詳細はhttps://example.org/をご覧ください", "https://example.org/"),
        ("See https://example.org/a—it helps.", "https://example.org/a"),
        ("It took %dms.", "%d"),
    ],
)
def test_it_ends_where_the_prose_goes_on(text, kept):
    assert [text[start:end] for start, end in protected_spans(text)] == [kept]


def asked_and_result(text, **fields):
    asked = []
    result, _ = translated(text, "lines", lambda each: asked.append(each) or each.upper(), **fields)
    return asked, result


def test_a_sentence_that_repeats_is_translated_once_whatever_its_placeholders():
    asked, result = asked_and_result("Hi {a}. Bye.\nBye. Hi {b}.\n")
    assert (asked, result) == (["Hi X1.", "Bye."], "HI {a}. BYE.\nBYE. HI {b}.\n")


def test_parts_of_a_long_sentence_all_come_back_though_they_repeat():
    text = "the model " * 300
    assert asked_and_result(text)[1] == text.upper()


@pytest.mark.parametrize(
    ("text", "want"),
    [
        ("The cart is a go-kart.", "THE panier IS A GO-KART."),
        ("Cart and carts, a cartoon.", "Panier AND CARTS, A CARTOON."),
        ("The cart total, in C++.", "THE sous-total, IN C++."),
        ("Ask Acme, not acme.", "ASK Acme, NOT ACME."),
        ("See example.org/cart now.", "SEE example.org/cart NOW."),
        ("cart", "panier"),
        ("A cart\u00a0total at Bob’s.", "A sous-total AT Bob’s."),
        ("我的购物车a", "我的chariotA"),
    ],
)
def test_the_glossary_takes_whole_words_and_the_longest_term(text, want):
    glossary = {
        "cart": "panier",
        "cart total": "sous-total",
        "Acme": "Acme",
        "C++": "C++",
        "Bob's": "Bob's",
        "购物车": "chariot",
    }
    assert asked_and_result(text, glossary=glossary)[1] == want


def test_sentences_that_touch_are_parted_only_for_a_language_with_spaces():
    for target, want in [("de", "Satz. Satz."), ("ja", "Satz.Satz.")]:
        assert (
            translated("猫睡了。狗醒了。", "lines", lambda _: "Satz.", target, language="zh")[0]
            == want
        )


def test_no_space_is_added_where_latin_sentences_touch_markup():
    page = '<p>Go on.<span translate="no">A</span> ends here.</p>'
    assert translated(page, "html", str.upper)[0] == page.replace("Go on", "GO ON").replace(
        "ends here", "ENDS HERE"
    )


@pytest.mark.parametrize("count", ["%d", "%2$lu", "%(count)s", "{count}", "{{ n }}", "{fileCount}"])
def test_a_placeholder_that_counts_stands_in_as_a_number_that_the_text_lacks(count):
    asked, result = asked_and_result(f"{{account}} has {count} of 27 files.")
    assert (asked, result) == (["X1 has 37 of 27 files."], f"{{account}} HAS {count} OF 27 FILES.")
