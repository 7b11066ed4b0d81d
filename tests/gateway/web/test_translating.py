"""The translation view."""

import io
from dataclasses import replace
from unittest.mock import patch

import docx
import pytest
from playwright.sync_api import expect

from gateway.translation.documents.registry import FORMATS
from tests.support.browser import (
    Speaker,
    button,
    choose_files,
    clipboard,
    downloaded,
    press,
    second_tab,
    serve_speaker,
    upload,
)
from tests.support.detector import shared_detector
from tests.support.scripted import scripted_model
from tests.support.waiting import serve_unloaded


def translator(name, targets):
    model = scripted_model(Speaker("Porte."), name)
    return replace(model, translation=replace(model.translation, sources=["en"], targets=targets))


@pytest.fixture(scope="module")
def shared_server():
    others = [translator("acme/French", ["fr", "ro"]), translator("acme/Long", ["deu_Latn"])]
    with patch("gateway.http.app.Detector", shared_detector), serve_speaker(*others) as client:
        yield client


@pytest.fixture
def view(page, server, relay):
    server.speaker.says("Tür.")
    page.goto(f"{relay.url}/#translate")
    page.locator("#from").select_option("en")
    page.locator("#to").select_option("de")
    return page


def expect_panes(page, source, target):
    expect(page.locator("#source")).to_have_value(source)
    expect(page.locator("#target")).to_have_value(target)


def translate(page, text, expected):
    page.locator("#source").fill(text)
    press(page, "Translate")
    expect(page.locator("#target")).to_have_value(expected)
    expect(button(page, "Translate")).to_be_visible()


def choose(page, name, content):
    choose_files(page, "Choose a file", upload(name, content))


def choose_recent(page, label):
    page.locator("#recent").click()
    press(page, label)


def notes(page):
    return page.locator("#translation-notes")


def test_a_translation_can_be_copied_and_saved_and_outlasts_a_reload(view):
    translate(view, "Door.", "Tür.")
    expect(notes(view)).to_contain_text("From English to German")
    view.locator("#source").fill("Door. And more")
    view.reload()
    expect_panes(view, "Door. And more", "Tür.")
    expect(view.locator("#to")).to_have_value("de")
    expect(notes(view)).to_contain_text("has changed since")
    press(view, "Copy")
    assert clipboard(view) == "Tür."
    assert downloaded(view, "Save") == ("translation.de.txt", "Tür.".encode())


@pytest.mark.parametrize("way", ["button", "key", "reload"])
def test_a_translation_is_busy_until_it_is_stopped_and_its_start_is_kept(view, server, way):
    translate(view, "Door.", "Tür.")
    server.speaker.says("Das Tor ist offen.", pausing_after="Das Tor")
    press(view, "Translate")
    expect_panes(view, "Door.", "Das Tor")
    expect(view.locator("#target")).to_have_attribute("aria-busy", "true")
    expect(notes(view).get_by_role("progressbar")).to_be_visible()
    if way == "button":
        press(view, "Stop")
    elif way == "key":
        view.keyboard.press("Escape")
    else:
        view.reload()
    expect(notes(view)).to_contain_text("incomplete")
    expect_panes(view, "Door.", "Das Tor")
    assert downloaded(view, "Save")[0] == "translation.de.incomplete.txt"
    choose_recent(view, "Door. → German")
    expect_panes(view, "Door.", "Tür.")


def test_a_failed_retry_or_a_refused_file_leaves_the_panes(view, server, relay):
    translate(view, "Door.", "Tür.")
    for name, content, cause in [
        ("a.pdf", "%PDF-1.4", "a.pdf: It is a PDF file"),
        ("a.json", "{", "JSON"),
        ("a.txt", "", "a.txt is empty"),
    ]:
        choose(view, name, content)
        expect(notes(view).get_by_role("alert")).to_contain_text(cause)
        expect_panes(view, "Door.", "Tür.")
    relay.lead_to(None)
    press(view, "Translate")
    expect(notes(view)).to_contain_text("connection to the server was lost")
    expect(view.locator("#notices")).to_contain_text("does not answer")
    expect_panes(view, "Door.", "Tür.")
    relay.lead_to(server)
    expect(view.get_by_role("alert")).to_have_count(0)


def test_typed_text_that_a_file_replaces_can_be_had_back(view):
    view.locator("#source").fill("Half a thought")
    choose(view, "a.txt", "Door.")
    expect_panes(view, "Door.", "Tür.")
    choose_recent(view, "Half a thought (not translated)")
    expect_panes(view, "Half a thought", "")
    choose_recent(view, "a.txt → German")
    expect_panes(view, "Door.", "Tür.")


def test_the_text_of_a_closed_tab_is_among_the_recent_ones(view):
    tab = second_tab(view)
    tab.locator("#source").fill("In the other tab")
    view.locator("#source").fill("In this tab")
    tab.close()
    view.reload()
    choose_recent(view, "In the other tab (not translated)")
    choose_recent(view, "In this tab (not translated)")
    expect_panes(view, "In this tab", "")


def test_erasing_the_recent_texts_spares_the_panes(view):
    translate(view, "Door.", "Tür.")
    translate(view, "Door. Door.", "Tür. Tür.")
    view.once("dialog", lambda question: question.accept())
    choose_recent(view, "Erase these")
    expect(view.locator("#recent")).to_be_hidden()
    expect_panes(view, "Door. Door.", "Tür. Tür.")


def test_erasing_the_recent_texts_spares_what_another_tab_shows(view):
    choose(view, "a.txt", "Door.".encode("utf-16"))
    expect_panes(view, "Door.", "Tür.")
    tab = second_tab(view)
    tab.once("dialog", lambda question: question.accept())
    choose_recent(tab, "Erase these")
    view.reload()
    assert downloaded(view, "Save")[1] == "Tür.".encode("utf-16")


def test_a_translation_can_be_stopped_while_the_server_stalls(view, relay):
    view.locator("#source").fill("Door.")
    relay.flowing.clear()
    view.locator("#translation-model").select_option("acme/Long")
    press(view, "Translate")
    view.get_by_role("link", name="Status").click()
    view.keyboard.press("Escape")
    expect(view.locator("#notices")).to_contain_text("The translation is stopped.")
    view.get_by_role("link", name="Translate").click()
    expect(button(view, "Translate")).to_be_visible()


def test_a_guessed_encoding_is_named_with_what_to_do(view):
    choose(view, "a.txt", "Le café est fermé, et la fenêtre aussi.".encode("cp1252"))
    expect(notes(view)).to_contain_text("If that is wrong, save the file as UTF-8.")


def test_the_same_file_can_be_chosen_twice(view, server, tmp_path):
    (tmp_path / "a.txt").write_text("Door.")
    for reply in ("Tür.", "Tor."):
        server.speaker.says(reply)
        expect(button(view, "Translate")).to_be_visible()
        view.locator("#file").set_input_files(tmp_path / "a.txt")
        expect_panes(view, "Door.", reply)
        expect(view.locator("#file")).to_have_value("")


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        (
            "a.srt",
            b"1\r\n00:00:01,000 --> 00:00:02,000\r\nDoor.\r\n",
            "1\r\n00:00:01,000 --> 00:00:02,000\r\nTür.\r\n".encode(),
        ),
        ("a.json", '{"a": "Door."}'.encode("utf-8-sig"), '{"a": "Tür."}'.encode("utf-8-sig")),
        ("a.txt", "Door.".encode("utf-16"), "Tür.".encode("utf-16")),
        (
            "a.html",
            b'<meta charset="iso-8859-1"><p>Door.</p>',
            b'<meta charset="iso-8859-1"><p>T&#252;r.</p>',
        ),
        (
            "a.html",
            b'<meta charset="iso-8859-1"><p>Caf\xe9.</p>',
            '<meta charset="UTF-8"><p>Tür.</p>'.encode(),
        ),
    ],
)
def test_a_file_is_saved_in_its_own_form(view, name, content, expected):
    choose(view, name, content)
    expect(notes(view)).to_contain_text("From English")
    assert downloaded(view, "Save") == (name.replace(".", ".de."), expected)


def test_a_word_document_is_translated_again_and_saved_after_a_reload(view, server):
    document = docx.Document()
    document.add_paragraph("Door.")
    document.save(file := io.BytesIO())
    choose(view, "a.docx", file.getvalue())
    expect(notes(view)).to_contain_text("read as docx")
    view.reload()
    server.speaker.says("Tor.")
    press(view, "Translate")
    expect(view.locator("#recent")).to_have_text("Recent (1)")
    name, content = downloaded(view, "Save")
    assert name == "a.de.docx"
    assert [each.text for each in docx.Document(io.BytesIO(content)).paragraphs] == ["Tor."]
    press(view, "Close a.docx")
    translate(view, "Door.", "Tor.")


def test_every_format_can_be_chosen_for_pasted_text(view):
    offered = view.locator("#format option").evaluate_all("all => all.map(each => each.value)")
    assert offered == ["", *(each.name for each in FORMATS)]
    view.locator("#format").select_option("markdown")
    translate(view, "# Door.\n\n    code", "# Tür.\n\n    code")


def test_a_language_that_the_next_model_lacks_is_not_swapped(view):
    model = view.locator("#translation-model")
    view.locator("#source").fill("Door.")
    model.select_option("acme/French")
    expect(notes(view)).to_contain_text("does not translate into German")
    expect(view.locator("#to")).to_have_value("de")
    press(view, "Translate")
    expect(notes(view)).to_contain_text("Choose another language")
    expect_panes(view, "Door.", "")
    model.select_option("acme/Long")
    expect(view.locator("#to")).to_have_value("deu_Latn")
    expect(view.get_by_role("alert")).to_have_count(0)


def test_browsing_the_models_loads_none(page):
    with serve_unloaded(translator("acme/French", ["fr", "ro"])) as client:
        page.goto(f"{client.url}/#translate")
        expect(page.locator("#to option")).to_have_text(["French", "Romanian"])
        assert client.loader.loads == 0
        page.locator("#source").fill("Door.")
        press(page, "Translate")
        expect(notes(page)).to_contain_text("Loading acme/French")
        client.loader.gate.set()
        expect_panes(page, "Door.", "Porte.")
