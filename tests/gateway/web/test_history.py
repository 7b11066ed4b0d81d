"""Searching, exporting and importing chats, and opening those of version 1."""

import json
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.support.browser import (
    choose_files,
    downloaded,
    exchange,
    expect_idle,
    expect_messages,
    press,
    send,
    upload,
)
from tests.support.servers import wait_until

RELEASED = json.loads((Path(__file__).parents[2] / "released/chat-v1.json").read_text())
((KEY, OLD_CHAT),) = RELEASED.items()
OLD_TEXTS = [message["content"] for message in OLD_CHAT["messages"]]
STORED = """async () => {
  const done = (request) => new Promise((resolve) => (request.onsuccess = () => resolve(request.result)));
  const database = await done(indexedDB.open("stateroom"));
  const tables = [...database.objectStoreNames].map((name) => done(database.transaction(name).objectStore(name).getAll()));
  return JSON.stringify([await Promise.all(tables), { ...localStorage }, { ...sessionStorage }]);
}"""  # noqa: E501


def store_version_1(page, server, entries):
    page.goto(f"{server.url}/health")
    for key, chat in entries.items():
        page.evaluate("([key, text]) => localStorage.setItem(key, text)", [key, json.dumps(chat)])
    page.goto(server.url)


def import_file(page, content):
    text = content if isinstance(content, str | bytes) else json.dumps(content)
    choose_files(page, "Import", upload("chats.json", text))


@pytest.fixture
def branched(chat, server):
    """A chat with a text file and two replies, of which the second is shown."""
    choose_files(chat, "Attach", upload("notes.txt", "Tulips\n"))
    exchange(chat, server, "One", "At the Café Müller")
    server.speaker.says("Elsewhere")
    press(chat, "Regenerate")
    expect_messages(chat, "One", "Elsewhere")
    expect_idle(chat)
    return chat


def test_a_search_finds_words_on_any_branch_and_leads_to_them(branched, server):
    press(branched, "New chat")
    exchange(branched, server, "Two", "Muller alone")
    search = branched.get_by_label("Search chats")
    search.fill("zebra")
    expect(branched.locator("#history")).to_have_text("No chat has these words.")
    search.fill("MULLER cafe")
    expect(branched.locator("#history li")).to_have_count(1)
    branched.locator("#history .title").click()
    expect_messages(branched, "One", "At the Café Müller")
    search.press("Escape")
    expect(branched.locator("#history li")).to_have_count(2)


def test_a_search_leads_to_its_word_in_a_long_reply(chat, server):
    server.speaker.says("\n\n".join(["Filler"] * 40 + ["A zebra"] + ["Filler"] * 40 + ["End"]))
    send(chat, "One")
    expect(chat.locator(".assistant .body")).to_contain_text("End")
    expect_idle(chat)
    press(chat, "New chat")
    chat.reload()
    chat.get_by_label("Search chats").fill("zebra")
    chat.locator("#history .title").click()
    expect(chat.locator(".body").get_by_text("A zebra")).to_be_in_viewport()


def test_a_search_leads_to_its_line_in_a_long_message(chat, server):
    exchange(chat, server, "Filler\n" * 80 + "A zebra" + "\nFiller" * 80, "1")
    chat.get_by_label("Search chats").fill("zebra")
    chat.locator("#history .title").click()
    middle = """log => {
      const { top, bottom } = log.querySelector(".user .body").getBoundingClientRect();
      return (top + bottom) / 2 > 0 && (top + bottom) / 2 < innerHeight;
    }"""
    wait_until(lambda: chat.locator("#messages").evaluate(middle))


def test_erasing_spares_the_deleted_chats_that_a_search_hides(chat, server):
    for name in ("Tulips", "Roses"):
        exchange(chat, server, name, "1")
        press(chat, f"Delete {name}")
    chat.get_by_label("Search chats").fill("roses")
    chat.get_by_text("Deleted (1)").click()
    chat.once("dialog", lambda question: question.accept())
    press(chat, "Erase for good")
    chat.get_by_label("Search chats").fill("")
    expect(chat.locator("#deleted .title")).to_have_text(["Tulips"])


def test_an_export_opens_whole_in_another_browser_and_a_second_import_adds_nothing(
    branched, server, browser
):
    _, exported = downloaded(branched, "Export all")
    with browser.new_context() as profile:
        other = profile.new_page()
        other.goto(server.url)
        exchange(other, server, "Here before", "Yes")
        import_file(other, exported)
        expect(other.locator("#notices")).to_contain_text("Imported 1 chat.")
        import_file(other, exported)
        expect(other.locator("#notices")).to_contain_text("1 chat had nothing new")
        other.reload()
        expect(other.locator("#history .title")).to_have_text(["Here before", "One"])
        press(other, "One")
        expect_messages(other, "One", "Elsewhere")
        press(other, "Previous version")
        expect_messages(other, "One", "At the Café Müller")
        exchange(other, server, "Two", "2")
        assert "notes.txt\n```\nTulips\n```" in server.speaker.last_prompt()


def test_an_import_adds_to_a_chat_and_changes_nothing_in_it(branched, server):
    exported = json.loads(downloaded(branched, "Export all")[1])
    exchange(branched, server, "Later", "Kept")
    exported["chats"][0]["messages"][0]["content"] = "Changed in the file"
    for notice in ("Imported 1 chat.", "had nothing new"):
        import_file(branched, exported)
        expect(branched.locator("#notices")).to_contain_text(notice)
    expect_messages(branched, "One", "Elsewhere", "Later", "Kept")
    branched.get_by_label("Next version").first.click()
    expect_messages(branched, "Changed in the file", "Elsewhere")


def test_a_file_that_is_no_sound_export_is_refused_whole_and_by_cause(branched):
    exported = json.loads(downloaded(branched, "Export all")[1])
    sound = exported["chats"][0] | {"id": "sound"}
    question, reply, _ = sound["messages"]

    def damaged(**changes):
        return exported | {"chats": [sound, sound | {"id": "damaged"} | changes]}

    for content, cause in [
        ("{", "not JSON"),
        ("null", "no export"),
        ([], "no export"),
        (exported | {"version": 3}, "has version 3"),
        (exported | {"chats": [sound, sound]}, "one id"),
        (exported | {"chats": [None]}, "missing or wrong in a chat"),
        (damaged(settings={"model": 1}), "“model”"),
        (damaged(messages=[question | {"content": ["a"]}]), "“content”"),
        (damaged(messages=[question | {"parent": reply["id"]}, reply]), "no tree"),
        (damaged(messages=[question, reply | {"speed": "fast"}]), "“speed”"),
        (damaged(messages=[reply | {"parent": None}]), "answers no message"),
        (damaged(files={}), "content of notes.txt"),
    ]:
        import_file(branched, content)
        expect(branched.get_by_role("alert")).to_contain_text(cause)
    expect(branched.locator("#history li")).to_have_count(1)


def test_a_chat_is_saved_as_markdown(branched):
    name, content = downloaded(branched, "Save this chat as Markdown")
    expected = "## You\n\nnotes.txt\n\n```\nTulips\n```\n\nOne\n\n## acme/Scripted\n\nElsewhere\n"
    assert (name, content.decode()) == ("One.md", expected)


def test_version_1_opens_whole_once_and_can_be_added_to(page, server):
    store_version_1(page, server, RELEASED)
    expect_messages(page, *OLD_TEXTS)
    expect(page.locator(".facts").last).to_contain_text("70.1 tokens/s · 8 tokens, 47 cached")
    expect(page.locator(".facts").last).to_contain_text("seed 1069314105")
    expect(page.locator("#model")).to_have_value("HuggingFaceTB/SmolLM2-135M-Instruct")
    expect(page.locator("#model option").first).to_contain_text("Not served now")
    page.locator("#model").select_option("acme/Scripted")
    exchange(page, server, "And of Spain?", "Madrid")
    page.reload()
    expect_messages(page, *OLD_TEXTS, "And of Spain?", "Madrid")
    expect(page.locator(".pager")).to_have_count(0)
    assert json.loads(page.evaluate("key => localStorage.getItem(key)", KEY)) == OLD_CHAT


def test_what_an_older_page_writes_later_becomes_a_branch(page, server):
    store_version_1(page, server, RELEASED)
    expect_messages(page, *OLD_TEXTS)
    press(page, f"Delete {OLD_TEXTS[0]}")
    question, reply, *_ = OLD_CHAT["messages"]
    failed = {"role": "assistant", "content": "", "reasoning": "Hm", "error": "Failed to fetch"}
    failed["settings"] = reply["settings"] | {"system": "Be brief.", "temperature": 0}
    messages = [question, reply, {"role": "user", "content": "Edited"}, failed]
    store_version_1(page, server, {KEY: OLD_CHAT | {"messages": messages}})
    press(page, OLD_TEXTS[0])
    expect_messages(page, *OLD_TEXTS[:2], "Edited")
    expect(page.locator(".assistant").last).to_contain_text("interrupted: Failed to fetch")
    expect(page.locator(".assistant details div")).to_have_text("Hm")
    press(page, "Previous version")
    expect_messages(page, *OLD_TEXTS)


def test_an_old_entry_that_cannot_be_read_is_reported_and_left(page, server):
    store_version_1(page, server, RELEASED | {"stateroom.chat.1": {"version": 1, "id": "1"}})
    expect_messages(page, *OLD_TEXTS)
    expect(page.get_by_role("alert")).to_contain_text("1 old chat could not be read")
    assert page.evaluate("localStorage.getItem('stateroom.chat.1')")


@pytest.mark.parametrize("entries", [RELEASED, {KEY: json.dumps(OLD_CHAT), "theme": "dark"}])
def test_entries_of_version_1_can_be_imported_from_a_file(chat, entries):
    import_file(chat, entries)
    press(chat, OLD_TEXTS[0])
    expect_messages(chat, *OLD_TEXTS)


def test_an_erased_chat_leaves_nothing_in_the_browser(page, server):
    store_version_1(page, server, RELEASED)
    page.locator("#model").select_option("acme/Scripted")
    choose_files(page, "Attach", upload("notes.txt", "Tulips"))
    exchange(page, server, "One", "Roses")
    page.get_by_label("Message", exact=True).fill("Lilies")
    secrets = ["Paris", "Tulips", "Roses", "Lilies"]
    press(page, f"Delete {OLD_TEXTS[0]}")
    assert all(word in page.evaluate(STORED) for word in secrets)
    page.get_by_text("Deleted (1)").click()
    page.once("dialog", lambda question: question.accept())
    press(page, "Erase for good")
    page.reload()
    expect(page.locator("#model")).to_have_value("acme/Scripted")
    assert not any(word in page.evaluate(STORED) for word in secrets)


@pytest.mark.parametrize(("days", "is_kept"), [(29, True), (31, False)])
def test_a_deleted_chat_is_kept_for_30_days(chat, server, days, is_kept):
    exchange(chat, server, "Tulips", "1")
    press(chat, "Delete Tulips")
    chat.clock.set_system_time(chat.evaluate("Date.now()") / 1000 + days * 24 * 3600)
    chat.reload()
    expect(chat.locator("#model")).to_have_value("acme/Scripted")
    assert ("Tulips" in chat.evaluate(STORED)) == is_kept
