"""Small screens, focus, Escape and scrolling."""

import pytest
from playwright.sync_api import expect

from tests.support.browser import (
    PHONES,
    button,
    draft,
    exchange,
    expect_idle,
    expect_messages,
    picture,
    send,
    upload,
)

on_phones = pytest.mark.parametrize("page", PHONES, indirect=True, ids=lambda size: size["width"])
WORDS = ["Characteristics", "Internationalisation", "Responsibilities", "Recommendations"]
TABLE = f"| {' | '.join(WORDS)} |\n|-|-|-|-|\n| {' | '.join(WORDS)} |"
LONG = "\n\n".join(f"Paragraph {number}" for number in range(40))
LINES_OF = """cell => {
  const range = document.createRange();
  range.selectNodeContents(cell);
  return range.getClientRects().length;
}"""


def tap_send(page, text):
    draft(page).fill(text)
    button(page, "Send").tap()


def expect_whole_on_screen(*locators):
    for locator in locators:
        expect(locator).to_be_in_viewport(ratio=0.99)
        page = locator.page
        assert page.evaluate("document.body.scrollWidth") <= page.viewport_size["width"]


@on_phones
def test_on_a_phone_tables_and_code_scroll_and_no_word_is_broken(chat, server):
    server.speaker.says(f"{TABLE}\n\n```sh\necho {'long ' * 30}\n```\n\n{'w' * 90} end")
    tap_send(chat, "Compare")
    expect(chat.locator(".assistant .body > p:not(.plain)")).to_contain_text("w end")
    assert [cell.evaluate(LINES_OF) for cell in chat.locator(".body :is(td, th)").all()] == [1] * 8
    assert chat.locator("#messages").evaluate("log => log.scrollWidth == log.clientWidth")
    expect_whole_on_screen(button(chat, "Replay"), button(chat, "Copy code"), button(chat, "Send"))
    expect(draft(chat)).not_to_be_focused()  # that would raise the keyboard
    picture(chat, f"chat-{chat.viewport_size['width']}")


@on_phones
def test_on_a_phone_a_chat_with_a_long_title_can_be_deleted_and_restored(chat):
    title = "A very long title " * 4 + "indeed"
    tap_send(chat, title)
    expect_messages(chat, title, "Hello there.")
    button(chat, "Chats and settings").tap()
    expect_whole_on_screen(button(chat, f"Delete {title}"), button(chat, "Import"))
    picture(chat, f"chats-{chat.viewport_size['width']}")
    button(chat, f"Delete {title}").tap()
    button(chat, "Undo").tap()
    button(chat, title).tap()
    expect_whole_on_screen(chat.locator(".user .body"))


@on_phones
def test_on_a_phone_a_bad_setting_is_brought_into_view(chat):
    button(chat, "Chats and settings").tap()
    chat.get_by_text("Sampling").tap()
    chat.get_by_label("Seed").fill("x")
    chat.keyboard.press("Escape")
    tap_send(chat, "Hello")
    expect_whole_on_screen(chat.get_by_role("alert"), chat.get_by_label("Seed"))


@on_phones
def test_on_a_phone_translate_and_status_fit_the_screen(page, server):
    page.goto(f"{server.url}/#translate")
    page.locator("#from").select_option("de")
    page.locator("#file").set_input_files(upload("a very long name " * 5 + ".txt", "Hallo."))
    expect(page.locator("#target")).to_have_value("Hello there.")
    expect(button(page, "Translate")).to_be_visible()
    page.locator("#file").set_input_files(upload("a.pdf", "%PDF-1.4"))
    controls = [button(page, name) for name in ("Translate", "Choose a file", "Copy", "Save")]
    expect_whole_on_screen(page.get_by_role("alert"), page.locator("#target"), *controls)
    picture(page, f"translate-{page.viewport_size['width']}")
    page.get_by_role("link", name="Status").tap()
    expect_whole_on_screen(page.get_by_text("Waiting for a model"), page.locator("figure"))
    picture(page, f"status-{page.viewport_size['width']}")


def test_the_end_of_a_reply_does_not_take_the_focus(chat, server):
    server.speaker.says("First half, second half", pausing_after="First half")
    send(chat, "Go")
    expect_messages(chat, "Go", "First half")
    chat.get_by_label("Search chats").focus()
    server.speaker.goes_on()
    expect_idle(chat)
    expect(chat.get_by_label("Search chats")).to_be_focused()


def test_after_each_action_the_focus_is_where_the_next_one_starts(chat, server):
    def act(name, then_focused):
        button(chat, name).focus()
        chat.keyboard.press("Enter")
        expect_idle(chat)
        expect(then_focused).to_be_focused()

    expect(draft(chat)).to_be_focused()
    draft(chat).fill("One")
    act("Send", draft(chat))
    expect_messages(chat, "One", "Hello there.")
    for name in ("Regenerate", "Previous version", "Replay", "Copy reply"):
        act(name, button(chat, name))
    act("Edit", chat.get_by_label("Edited message"))
    act("Cancel", button(chat, "Edit"))
    act("Edit", chat.get_by_label("Edited message"))
    act("Save and send", draft(chat))
    act("New chat", draft(chat))
    act("One", draft(chat))
    act("Delete One", button(chat, "Undo"))
    act("Undo", button(chat, "One"))
    server.speaker.says("Slow", pausing_after="S")
    send(chat, "Two")
    act("Stop", draft(chat))
    for view in ("Translate", "Status", "Chat"):
        chat.get_by_role("link", name=view).press("Enter")
        expect(chat.get_by_role("link", name=view)).to_have_attribute("aria-current", "page")
        expect(chat.get_by_role("link", name=view)).to_be_focused()


@pytest.mark.parametrize("place", ["#draft", "#messages", "#theme", "nav a[href='#status']"])
def test_escape_stops_a_reply_from_anywhere(chat, server, place):
    server.speaker.says("First half, second half", pausing_after="First half")
    send(chat, "Go")
    expect_messages(chat, "Go", "First half")
    chat.locator(place).click()
    chat.keyboard.press("Escape")
    chat.get_by_role("link", name="Chat").click()
    expect(chat.locator(".facts")).to_contain_text("stopped")


def test_a_double_click_on_send_does_not_stop_the_reply(chat, server):
    server.speaker.says("First half, second half", pausing_after="First half")
    draft(chat).fill("Go")
    button(chat, "Send").dblclick()
    server.speaker.goes_on()
    expect_messages(chat, "Go", "First half, second half")


def test_a_sent_message_comes_into_view_and_a_reader_who_scrolls_up_is_left_there(chat, server):
    exchange(chat, server, "One", "1")
    server.speaker.says(LONG + "\n\nThe end", pausing_after=LONG)
    send(chat, "Two")
    expect(chat.get_by_text("Paragraph 39")).to_be_in_viewport()
    chat.locator("#messages").evaluate("log => log.scrollTo(0, 0)")
    server.speaker.goes_on()
    expect(chat.get_by_text("The end")).to_be_attached()
    expect_idle(chat)
    expect(chat.locator(".user .body").first).to_be_in_viewport()
    server.speaker.says("Later", pausing_after="")
    send(chat, "Three")
    expect(chat.locator(".user .body", has_text="Three")).to_be_in_viewport()
