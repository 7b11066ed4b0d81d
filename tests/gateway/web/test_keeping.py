"""The page never loses what someone wrote or got."""

import pytest
from playwright.sync_api import expect

from tests.support.browser import (
    button,
    draft,
    exchange,
    expect_idle,
    expect_messages,
    press,
    second_tab,
    send,
)
from tests.support.scripted import POISON


def edit(page, index, text):
    page.get_by_role("button", name="Edit", exact=True).nth(index).click()
    page.get_by_label("Edited message").fill(text)


def titles(page):
    return page.locator("#history button.title")


def test_two_tabs_add_to_one_chat(chat, server):
    exchange(chat, server, "One", "1")
    tab = second_tab(chat)
    exchange(chat, server, "Two", "2")
    expect_messages(tab, "One", "1", "Two", "2")
    exchange(tab, server, "Three", "3")
    assert "Two" in server.speaker.last_prompt()
    for page in (chat, tab):
        expect_messages(page, "One", "1", "Two", "2", "Three", "3")
        page.reload()
        expect_messages(page, "One", "1", "Two", "2", "Three", "3")


def test_tabs_that_have_not_heard_of_each_other_make_branches(page, server):
    page.context.add_init_script("BroadcastChannel.prototype.postMessage = () => {}")
    page.goto(server.url)
    exchange(page, server, "One", "1")
    tab = second_tab(page)
    expect(tab.locator(".user .body")).to_have_text("One")
    exchange(page, server, "Left", "L")
    exchange(tab, server, "Right", "R")
    tab.reload()
    expect(tab.locator(".user .body")).to_have_text(["One", "Right"])
    press(tab, "Previous version")
    expect_messages(tab, "One", "1", "Left", "L")


def test_a_second_tab_sees_a_reply_grow_and_can_stop_it(chat, server):
    server.speaker.says("First half, second half", pausing_after="First half")
    send(chat, "Go")
    tab = second_tab(chat)
    expect_messages(tab, "Go", "First half")
    send(tab, "Not yet")
    expect(tab.locator("#notices")).to_contain_text("still being written")
    expect(draft(tab)).to_have_value("Not yet")
    press(tab, "Stop")
    for page in (chat, tab):
        expect_idle(page)
        expect(page.locator(".facts")).to_contain_text("stopped")


def test_each_tab_keeps_its_own_draft(chat, server):
    exchange(chat, server, "One", "1")
    draft(chat).fill("Mine")
    tab = second_tab(chat)
    exchange(tab, server, "Theirs", "2")
    chat.reload()
    expect(draft(chat)).to_have_value("Mine")


def test_a_draft_outlasts_its_tab_and_a_change_of_chat(chat, server):
    exchange(chat, server, "One", "1")
    draft(chat).fill("For the first")
    press(chat, "New chat")
    expect(draft(chat)).to_have_value("")
    draft(chat).fill("For the second")
    tab = second_tab(chat)
    chat.close()
    expect(draft(tab)).to_have_value("For the first")
    press(tab, "Draft: For the second")
    expect(draft(tab)).to_have_value("For the second")


def test_the_drafts_of_closed_tabs_come_back_one_by_one(chat, server):
    exchange(chat, server, "One", "1")
    tabs = [second_tab(chat), second_tab(chat)]
    for tab, text in zip(tabs, ("Left", "Right"), strict=True):
        draft(tab).fill(text)
        tab.reload()
        expect(draft(tab)).to_have_value(text)
    exchange(chat, server, "Two", "2")
    expect(draft(chat)).to_have_value("")
    for tab in tabs:
        tab.close()
    found = set()
    for _ in tabs:
        chat.reload()
        expect(draft(chat)).not_to_have_value("")
        found.add(draft(chat).input_value())
        draft(chat).fill("")
    assert found == {"Left", "Right"}


def test_a_draft_that_was_only_shown_elsewhere_does_not_hide_the_finished_one(chat, server):
    exchange(chat, server, "One", "1")
    writer = second_tab(chat)
    draft(writer).fill("Dear Ann,")
    writer.goto(f"{server.url}/health")
    expect(draft(chat)).to_have_value("Dear Ann,")
    expect(draft(second_tab(chat))).to_have_value("Dear Ann,")
    writer.goto(server.url)
    draft(writer).fill("Dear Ann, the end")
    writer.close()
    chat.reload()
    expect(draft(chat)).to_have_value("Dear Ann, the end")


def test_a_duplicate_of_a_tab_leaves_it_its_copy_of_the_draft(chat):
    draft(chat).fill("Mine")
    with chat.expect_popup() as opening:
        chat.evaluate("open(location.href)")
    expect(draft(opening.value)).to_have_value("Mine")
    draft(opening.value).fill("")
    copies = "Object.values(localStorage).filter(text => text.includes('Mine')).length"
    chat.wait_for_function(f"() => {copies} === 1")


def test_a_closed_tabs_edit_comes_back_beside_another(chat, server):
    exchange(chat, server, "One", "1")
    exchange(chat, server, "Two", "2")
    tab = second_tab(chat)
    edit(tab, 1, "Left behind")
    edit(chat, 0, "Here")
    tab.close()
    chat.reload()
    expect(chat.get_by_label("Edited message").nth(1)).to_have_value("Left behind")


def test_a_chat_that_another_tab_erases_leaves_its_draft_here(chat, server):
    exchange(chat, server, "One", "1")
    draft(chat).fill("Still mine")
    tab = second_tab(chat)
    press(tab, "Delete One")
    tab.get_by_text("Deleted (1)").click()
    tab.once("dialog", lambda question: question.accept())
    press(tab, "Erase for good")
    expect(chat.locator("#notices")).to_contain_text("has been erased")
    expect(titles(chat)).to_have_text(["Draft: Still mine"])
    expect(draft(chat)).to_have_value("Still mine")


def test_a_tab_keeps_its_branch_while_another_looks_at_others(chat, server):
    exchange(chat, server, "One", "First")
    server.speaker.says("Second")
    press(chat, "Regenerate")
    tab = second_tab(chat)
    expect_messages(tab, "One", "Second")
    press(chat, "Previous version")
    exchange(chat, server, "Under the first", "1")
    tab.reload()
    exchange(tab, server, "Under the second", "2")
    expect_messages(tab, "One", "Second", "Under the second", "2")
    expect_messages(chat, "One", "First", "Under the first", "1")


def test_a_new_chat_with_only_a_system_message_is_kept(chat):
    chat.get_by_text("Sampling").click()
    chat.get_by_label("System message").fill("Be a pirate.")
    press(chat, "New chat")
    press(chat, "Draft: Be a pirate.")
    expect(chat.get_by_label("System message")).to_have_value("Be a pirate.")


def test_a_held_escape_stops_the_reply_and_nothing_else(chat, server):
    exchange(chat, server, "One", "1")
    edit(chat, 0, "Half an edit")
    server.speaker.says("Slow", pausing_after="S")
    send(chat, "Two")
    expect(chat.locator(".assistant .body").last).to_have_text("S")
    for _ in range(3):
        chat.keyboard.down("Escape")
        expect_idle(chat)
    expect(chat.get_by_label("Edited message")).to_have_value("Half an edit")


def test_text_that_does_not_fit_the_browser_is_reported_for_as_long_as_that_holds(page, server):
    page.add_init_script("""
        const setItem = Storage.prototype.setItem;
        Storage.prototype.setItem = function (key, text) {
          const isTooLarge = this === localStorage && text.includes("Huge");
          if (isTooLarge) throw new DOMException("", "QuotaExceededError");
          setItem.call(this, key, text);
        };""")
    page.goto(server.url)
    draft(page).fill("Huge")
    press(page, "New chat")
    draft(page).fill("Small")
    expect(page.get_by_role("alert")).to_contain_text("no room")
    press(page, "Draft: Huge")
    draft(page).fill("")
    expect(page.get_by_role("alert")).to_have_count(0)


def test_a_failed_regeneration_leaves_the_good_reply(chat, server):
    exchange(chat, server, "One", "Good")
    chat.route("**/v1/chat/completions", lambda route: route.fulfill(status=500, body=""))
    press(chat, "Regenerate")
    expect(chat.get_by_role("alert")).to_contain_text("HTTP 500")
    expect_messages(chat, "One", "Good")
    expect(chat.locator(".pager")).to_have_count(0)
    chat.reload()
    expect_messages(chat, "One", "Good")


def test_a_regeneration_that_fails_halfway_is_a_branch_beside_the_good_reply(chat, server):
    exchange(chat, server, "One", "Good")
    server.speaker.says([*b"Half", POISON, *b"way"])
    press(chat, "Regenerate")
    expect(chat.locator(".facts")).to_contain_text("interrupted")
    expect(chat.get_by_role("alert")).to_be_visible()
    press(chat, "Previous version")
    expect_messages(chat, "One", "Good")
    expect(chat.get_by_role("alert")).to_have_count(0)


def test_edits_and_regenerations_are_branches_that_keep_their_later_turns(chat, server):
    exchange(chat, server, "One", "1")
    exchange(chat, server, "Two", "2")
    server.speaker.says("2 again")
    press(chat, "Regenerate")
    expect_messages(chat, "One", "1", "Two", "2 again")
    expect_idle(chat)
    server.speaker.says("Uno")
    edit(chat, 0, "Edited")
    press(chat, "Save and send")
    expect_messages(chat, "Edited", "Uno")
    assert "Two" not in server.speaker.last_prompt()
    expect_idle(chat)
    chat.reload()
    press(chat, "Previous version")
    expect_messages(chat, "One", "1", "Two", "2 again")
    press(chat, "Previous version")
    expect_messages(chat, "One", "1", "Two", "2")
    expect(chat.locator(".pager span")).to_have_text(["1 / 2", "1 / 2"])


def test_an_empty_edit_is_refused(chat, server):
    exchange(chat, server, "One", "1")
    edit(chat, 0, " \n")
    press(chat, "Save and send")
    expect(chat.get_by_role("alert")).to_have_text("A message cannot be empty.")
    press(chat, "Cancel")
    expect_messages(chat, "One", "1")
    expect(chat.locator(".pager")).to_have_count(0)


def test_an_open_edit_outlasts_every_other_action(chat, server):
    exchange(chat, server, "One", "1")
    exchange(chat, server, "Two", "2")
    edit(chat, 0, "Half an edit")
    field = chat.get_by_label("Edited message")
    press(chat, "Replay")
    expect(chat.get_by_text("Replayed: identical")).to_be_visible()
    press(chat, "Regenerate")
    expect(chat.locator(".pager")).to_have_count(1)
    expect_idle(chat)
    exchange(chat, server, "Three", "3")
    press(chat, "New chat")
    press(chat, "One")
    chat.reload()
    expect(field).to_have_value("Half an edit")
    field.press("Escape")
    expect(field).to_have_count(0)
    press(chat, "Resume edit")
    expect(field).to_have_value("Half an edit")


@pytest.mark.parametrize("gesture", ["double click", "two slow clicks"])
def test_one_place_deletes_one_chat_and_that_can_be_undone(chat, server, gesture):
    for name in ("A", "B", "C"):
        press(chat, "New chat")
        exchange(chat, server, name, name.lower())
    for name, left in (("C", ["B", "A"]), ("B", ["A"])):
        box = button(chat, f"Delete {name}").bounding_box()
        middle = (box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
        if gesture == "double click":
            chat.mouse.dblclick(*middle)
        else:
            chat.mouse.click(*middle)
            chat.mouse.click(*middle)
        expect(titles(chat)).to_have_text(left)
    press(chat, "Undo")
    expect(titles(chat)).to_have_text(["B", "A"])
    expect_messages(chat, "B", "b")
    chat.reload()
    chat.get_by_text("Deleted (1)").click()
    press(chat, "Restore C")
    expect(titles(chat)).to_have_text(["C", "B", "A"])


def test_a_chat_that_another_tab_deletes_says_so_and_comes_back_when_used(chat, server):
    exchange(chat, server, "One", "1")
    tab = second_tab(chat)
    press(tab, "Delete One")
    expect(chat.get_by_text("This chat is deleted.")).to_be_visible()
    exchange(chat, server, "Two", "2")
    expect(titles(tab)).to_have_text(["One"])


AS_WEBKIT = """addEventListener("pagehide", () => (IDBObjectStore.prototype.put = () => {}));
window.setInterval = () => {};"""  # it drops the last write, and here there was no earlier one


@pytest.mark.parametrize("script", ["// nothing", AS_WEBKIT], ids=["as it is", "as WebKit"])
def test_a_reply_goes_on_after_a_reload(page, server, script):
    page.add_init_script(script)
    page.goto(server.url)
    server.speaker.says("First half, second half", pausing_after="First half")
    send(page, "Go")
    expect_messages(page, "Go", "First half")
    page.reload()
    expect_messages(page, "Go", "First half")
    server.speaker.goes_on()
    expect_messages(page, "Go", "First half, second half")
    expect_idle(page)
    expect(page.locator(".pager")).to_have_count(0)


def test_a_reply_whose_tab_is_closed_is_kept_and_can_be_continued(chat, server):
    server.speaker.says("First half, second half", pausing_after="First half")
    send(chat, "Go")
    tab = second_tab(chat)
    expect_messages(tab, "Go", "First half")
    tab.clock.install()
    chat.close()
    tab.clock.fast_forward("00:20")  # in case the browser gave the tab no time to say so
    expect(tab.locator(".facts")).to_contain_text("interrupted")
    server.speaker.goes_on()
    press(tab, "Continue")
    expect_messages(tab, "Go", "First half, second half")


def test_a_reply_that_goes_on_differently_leaves_the_first_as_it_was(chat, server):
    server.speaker.says("First half, second half", pausing_after="First half")
    send(chat, "Go")
    expect_messages(chat, "Go", "First half")
    press(chat, "Stop")
    server.speaker.says("First of all")
    press(chat, "Continue")
    expect_messages(chat, "Go", "First of all")
    expect(chat.get_by_role("alert")).to_contain_text("could not go on as it began")
    press(chat, "Previous version")
    expect_messages(chat, "Go", "First half")
    expect(chat.locator(".facts")).to_contain_text("stopped")


def test_a_reply_that_its_token_limit_cut_inside_a_character_can_be_continued(chat, server):
    chat.get_by_text("Sampling").click()
    chat.get_by_label("Token limit").fill("3")
    server.speaker.says("Hi😀 there")
    send(chat, "Go")
    expect(chat.locator(".facts")).to_contain_text("cut off at the token limit")
    press(chat, "Continue")
    expect_messages(chat, "Go", "Hi😀 there")
    expect(chat.locator(".pager")).to_have_count(0)


def test_each_chat_keeps_its_model_and_settings(chat, server):
    chat.get_by_text("Sampling").click()
    chat.get_by_label("System message").fill("Be brief.")
    chat.get_by_label("Temperature").fill("0,5")
    with chat.expect_request("**/v1/chat/completions") as sent:
        exchange(chat, server, "One", "1")
    assert sent.value.post_data_json["temperature"] == 0.5
    assert "Be brief." in server.speaker.last_prompt()
    press(chat, "New chat")
    chat.locator("#model").select_option("acme/Other")
    exchange(chat, server, "Two", "I am the other.")
    chat.reload()
    expect(chat.locator("#model")).to_have_value("acme/Other")
    expect(chat.locator("#system")).to_have_value("")
    press(chat, "One")
    expect(chat.locator("#model")).to_have_value("acme/Scripted")
    expect(chat.locator("#system")).to_have_value("Be brief.")
    expect(chat.locator("#temperature")).to_have_value("0,5")


def test_chats_can_be_switched_and_used_while_one_streams(chat, server):
    server.speaker.says("First half, second half", pausing_after="First half")
    send(chat, "Slow")
    expect_messages(chat, "Slow", "First half")
    press(chat, "New chat")
    chat.locator("#model").select_option("acme/Other")
    send(chat, "Quick")
    expect(chat.locator("#history .writing")).to_have_count(2)
    server.speaker.goes_on()
    expect_messages(chat, "Quick", "I am the other.")
    press(chat, "Slow")
    expect_messages(chat, "Slow", "First half, second half")


FULL_DISK = """
const put = IDBObjectStore.prototype.put;
IDBObjectStore.prototype.put = function (record) {
  if (window.isFull) throw new DOMException("", "QuotaExceededError");
  return put.call(this, record);
};
window.isFull = !sessionStorage.wasFull;
sessionStorage.wasFull = true;
"""


def test_full_storage_is_reported_and_the_work_can_be_saved_later(page, server):
    page.add_init_script(FULL_DISK)
    page.goto(server.url)
    exchange(page, server, "One", "1")
    expect(page.get_by_role("alert")).to_contain_text("storage is full")
    page.evaluate("window.isFull = false")
    press(page, "Save again")
    tab = second_tab(page)
    expect_messages(tab, "One", "1")
    expect(page.get_by_role("alert")).to_have_count(0)


def test_a_browser_that_blocks_storage_can_still_chat_and_is_told(page, server):
    page.add_init_script("""
        const get = () => { throw new DOMException("", "SecurityError"); };
        for (const name of ["indexedDB", "localStorage", "sessionStorage"]) {
          Object.defineProperty(window, name, { get });
        }""")
    page.goto(server.url)
    exchange(page, server, "One", "1")
    expect(page.locator("#notices")).to_contain_text("blocks its storage")
