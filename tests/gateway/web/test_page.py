"""The page with real models, and against a hostile reply."""

import re

from playwright.sync_api import expect

from tests.support.browser import picture, press, send
from tests.support.scripted import ScriptedBackend, scripted_model
from tests.support.servers import serve_models

HOSTILE = "<script>document.title='hit'</script><img src=x onerror=\"document.title='hit'\">"
REPLY = f"<think>Hm.</think>{HOSTILE}\n\n- **bold** [x](javascript:1)\n\n```js\n<b>code</b>\n```"


def test_chat_replay_edit_and_history(page, real_server):
    page.goto(real_server.url)
    page.get_by_text("Sampling").click()
    page.get_by_label("Token limit").fill("70")
    page.get_by_label("Temperature").fill("0.3")
    send(page, "Write a Python function that reverses a string.")
    press(page, "Replay")
    expect(page.get_by_text("Replayed: identical")).to_be_visible()
    expect(page.locator(".assistant footer")).to_contain_text(
        re.compile(r"tokens/s · \d+ tokens, \d+ cached")
    )
    picture(page, "chat")
    said = page.locator(".assistant .body").text_content()
    page.reload()
    page.locator(".assistant .body:not(:has(.plain))").wait_for()  # until it is formatted
    assert page.locator(".assistant .body").text_content() == said

    press(page, "Edit")
    page.get_by_label("Edited message").fill("Count from 1 to 500.")
    page.get_by_text("Sampling").click()
    page.get_by_label("Temperature").fill("2")
    page.get_by_label("Seed").fill("1")
    press(page, "Save and send")
    expect(page.locator(".assistant footer")).to_contain_text("tokens/s")
    press(page, "Stop")
    expect(page.locator(".assistant footer")).to_contain_text("stopped")
    press(page, "Replay")
    expect(page.get_by_text("Replayed: identical")).to_be_visible()
    expect(page.locator(".message")).to_have_count(2)


def test_translate_a_file_and_see_the_status(page, real_server):
    page.goto(f"{real_server.url}/#translate")
    page.locator("#to").select_option("de")
    file = {
        "name": "a.txt",
        "mimeType": "text/plain",
        "buffer": "The door is open.".encode("utf-16"),
    }
    page.get_by_label("Text file").set_input_files(file)
    expect(page.get_by_label("Translation", exact=True)).to_have_value("Die Tür ist offen.")
    picture(page, "translate")
    for name, text, expected in [
        (
            "a.md",
            "---\nlayout: page\ntitle: Hello\n---\n",
            "---\nlayout: page\ntitle: Hallo\n---\n",
        ),
        ("a.log", "Hello", "Hallo"),
    ]:
        page.get_by_label("Text file").set_input_files(
            file | {"name": name, "buffer": text.encode()}
        )
        expect(page.get_by_label("Translation", exact=True)).to_have_value(expected)
    expect(page.locator("#translation-notes")).to_contain_text("names no format")
    page.get_by_role("link", name="Status").click()
    expect(page.locator("#models")).to_contain_text("google-t5/t5-small")
    picture(page, "status")


def test_on_a_phone_it_asks_for_the_key_and_a_reply_is_never_html(page):
    page.set_viewport_size({"width": 375, "height": 667})
    page.emulate_media(color_scheme="dark")
    with serve_models(scripted_model(ScriptedBackend(REPLY)), api_key=["sesame"]) as client:
        assert "default-src 'none'" in page.goto(client.url).headers["content-security-policy"]
        page.get_by_label("This server needs an API key").fill("sesame")
        page.keyboard.press("Enter")
        send(page, HOSTILE)
        expect(page.locator(".assistant pre")).to_have_text("<b>code</b>")
        expect(page.locator(".assistant .body p")).to_have_text(HOSTILE)
        expect(page.locator(".assistant li strong")).to_have_text("bold")
        expect(page.get_by_text("Hm.")).to_be_hidden()
        picture(page, "phone")
        assert page.locator("#messages :is(script, img, a)").count() == 0
        assert page.title() == "Stateroom"
        assert page.locator("html").evaluate("root => root.scrollWidth") <= 375
