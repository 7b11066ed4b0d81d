"""How replies read: Markdown, copying, selection, attachments and progress."""

import threading

import pytest
from playwright.sync_api import Route, expect

from tests.support.browser import (
    button,
    choose_files,
    clipboard,
    draft,
    exchange,
    expect_idle,
    expect_messages,
    picture,
    press,
    second_tab,
    send,
    serve_speaker,
    upload,
)
from tests.support.scripted import ScriptedBackend, scripted_model
from tests.support.scripted_vision import png, serve_seeing, shown
from tests.support.waiting import serve_unloaded

CODE = 'def greet(name):\n\n    return f"Hi {name}"  # <b>'
STEPS = f"""## Steps

1. Write it:

   ```python
   {CODE.replace(chr(10), chr(10) + "   ")}
   ```

2. Run it, with _care_:
   - once
     - or ***twice***

| Flag | Meaning |
|---|--:|
| `a|b` | either |

See [the notes][1].

[1]: https://notes.test/
"""
SELECT = """(body, text) => {
  const walker = document.createTreeWalker(body, NodeFilter.SHOW_TEXT);
  while (!walker.nextNode().data.includes(text));
  const start = walker.currentNode.data.indexOf(text);
  getSelection().setBaseAndExtent(walker.currentNode, start, walker.currentNode, start + text.length);
}"""  # noqa: E501


def test_code_in_a_step_nested_lists_and_tables_read_well_and_can_be_copied(chat, server):
    server.speaker.says(STEPS)
    send(chat, "How?")
    expect(chat.get_by_role("link", name="the notes")).to_have_attribute("rel", "noreferrer")
    assert chat.locator("ol > li:first-child pre").text_content() == CODE + "\n"
    expect(chat.locator("pre .keyword")).to_have_text(["def", "return"])
    ink = "node => getComputedStyle(node).color"
    assert chat.locator("pre .keyword").first.evaluate(ink) != chat.locator("pre").evaluate(ink)
    expect(chat.locator("ol > li > ul > li > ul > li > em > strong")).to_have_text("twice")
    expect(chat.locator(".body td")).to_have_text(["a|b", "either"])
    picture(chat, "markdown")
    press(chat, "Copy code")
    assert clipboard(chat) == CODE
    expect_idle(chat)
    press(chat, "Copy reply")
    assert clipboard(chat).strip() == STEPS.strip()


def test_copying_works_where_the_page_is_no_secure_context(page, server):
    page.add_init_script("navigator.clipboard.writeText = undefined")
    page.goto(server.url)
    exchange(page, server, "One", "Copy me")
    press(page, "Copy reply")
    expect(button(page, "Copy reply")).to_have_attribute("data-copied", "")
    assert clipboard(page) == "Copy me"


def test_a_reply_that_came_in_pieces_looks_like_one_that_came_whole(chat, server):
    reply = "a\n\nb\n\n1. c\n\n2. d\n\ne\n===\n\n```\nf\n\ng\n\nh\n```\n\ni | j\n--|--\nk | end"
    server.speaker.says(reply + " more", pausing_after="")
    send(chat, "Go")
    for end, shown_last in [("\n\n2", "2"), ("d\n\ne", "e"), ("g\n\nh", "h"), ("| end", "end")]:
        server.speaker.goes_on(pausing_after=reply[: reply.index(end) + len(end)])
        expect(chat.locator(".assistant .body > :last-child")).to_contain_text(shown_last)
    expect(chat.locator(".body td")).to_have_text(["k", "end"])
    in_pieces = chat.locator(".assistant .body").inner_html()
    press(chat, "Stop")
    chat.reload()
    expect(chat.locator(".body td")).to_have_text(["k", "end"])
    assert chat.locator(".assistant .body").inner_html() == in_pieces


@pytest.mark.parametrize(
    ("start", "rest"),
    [
        ("Some chosen words", " and more.\n\nThe end"),
        ("Some **bold chosen words", "** and more.\n\nThe end"),
        ("- chosen words\n- two", "\n\n- three\n\nThe end"),
        ("```python\nx = 1 if chosen", ' else "2"\n```\n\nThe end'),
    ],
)
def test_a_selection_outlasts_streaming(chat, server, start, rest):
    server.speaker.says(start + rest, pausing_after=start)
    send(chat, "Go")
    body = chat.locator(".assistant .body")
    expect(body).to_contain_text("chosen")
    expect(body.locator(".plain")).to_have_count(0)
    body.evaluate(SELECT, "chosen")
    server.speaker.goes_on()
    expect(body).to_contain_text("The end")
    expect_idle(chat)
    assert chat.evaluate("getSelection().toString()") == "chosen"


def test_unfolded_reasoning_stays_unfolded(chat, server):
    server.speaker.says("<think>Hm, well.</think>Yes", pausing_after="<think>Hm,")
    send(chat, "Go")
    chat.get_by_text("Reasoning…").click()
    server.speaker.goes_on()
    expect_messages(chat, "Go", "Yes")
    expect_idle(chat)
    expect(chat.get_by_text("Hm, well.")).to_be_visible()


@pytest.mark.parametrize("fail", [Route.abort, lambda route: route.fulfill(status=503)])
def test_a_reply_is_shown_as_plain_text_while_it_cannot_be_formatted(chat, server, fail):
    chat.route("**/page/markdown", lambda route: fail(route))
    exchange(chat, server, "Go", "**Bold**")
    chat.unroute("**/page/markdown")
    expect(chat.locator(".body strong")).to_have_text("Bold")


def test_pictures_and_text_files_reach_the_model_and_outlast_a_reload(page):
    with serve_seeing() as client:
        page.goto(client.url)
        files = [upload("no-ending", png(3)), upload("a.md", "```\né\n```".encode("utf-16"))]
        choose_files(page, "Attach", [*files, upload("unwanted.txt", "No")])
        press(page, "Remove unwanted.txt")
        page.reload()
        expect(page.locator("#composer .files span")).to_have_text(["no-ending", "a.md"])
        send(page, "Look")
        expect_messages(page, "Look", "Hello there.")
        assert f"{shown(3)}a.md\n````\n```\né\n```\n````\nLook" in client.last_prompt()
        page.reload()
        expect(page.locator(".user img")).to_have_js_property("naturalWidth", 3)
        expect(second_tab(page).locator(".user img")).to_have_js_property("naturalWidth", 3)
        press(page, "Replay")
        expect(page.get_by_text("Replayed: identical")).to_be_visible()


@pytest.mark.parametrize("event", ["paste", "drop"])
def test_a_file_can_be_pasted_or_dropped_and_sent_alone(chat, server, event):
    draft(chat).evaluate(
        """(field, type) => {
          const data = new DataTransfer();
          data.items.add(new File(["Tulips"], "notes.txt"));
          const Event = type === "paste" ? ClipboardEvent : DragEvent;
          field.dispatchEvent(new Event(type, { clipboardData: data, dataTransfer: data, bubbles: true }));
        }""",  # noqa: E501
        event,
    )
    send(chat, "")
    expect_messages(chat, "Hello there.")
    assert "Tulips" in server.speaker.last_prompt()
    expect(chat.locator("#history .title")).to_have_text("notes.txt")


def test_a_file_that_cannot_be_read_is_refused_by_name(chat):
    files = [upload("a.pdf", "%PDF-1.4 text"), upload("b.txt", b"caf\xe9"), upload("c.txt", "C")]
    choose_files(chat, "Attach", files)
    expect(chat.get_by_role("alert")).to_contain_text(["a.pdf cannot be", "b.txt cannot be"])
    expect(chat.locator("#composer .files span")).to_have_text(["c.txt"])


def test_a_picture_for_a_model_that_cannot_see_is_explained_and_can_be_taken_out(chat):
    choose_files(chat, "Attach", upload("a.png", png()))
    expect(chat.get_by_role("alert")).to_contain_text("cannot see pictures")
    send(chat, "Look")
    expect(chat.locator("#messages .alarm")).to_contain_text("This model reads only text")
    press(chat, "Edit")
    press(chat, "Remove a.png")
    press(chat, "Save and send")
    expect_messages(chat, "Look", "Hello there.")


def test_progress_is_shown_while_a_model_loads_and_reads(page):
    backend = ScriptedBackend(context=4000)
    backend.gate = threading.Semaphore(2)
    with serve_unloaded(scripted_model(backend)) as client:
        page.goto(client.url)
        send(page, "a" * 2000)
        expect(page.locator(".progress")).to_contain_text("Loading acme/Scripted")
        status = second_tab(page)
        status.get_by_role("link", name="Status").click()
        waiting = status.locator("#figures div", has_text="Waiting for a model").locator("dd")
        expect(waiting).to_have_text("1")
        expect(status.locator("#models")).to_contain_text("loading")
        client.loader.gate.set()
        expect(waiting).to_have_text("0")
        expect(page.locator(".progress")).to_contain_text("Reading: 512 of 2,0")
        backend.gate.release(100)
        expect(page.locator(".assistant .body")).to_have_text("Hello there.")
        expect(page.locator(".progress")).to_have_count(0)


def test_work_on_a_picture_is_shown_as_reading_and_not_as_waiting(page):
    with serve_seeing() as client:
        is_released = threading.Event()
        prepare = client.vision.prepare
        client.vision.prepare = lambda *given: is_released.wait(120) and prepare(*given)
        page.goto(client.url)
        choose_files(page, "Attach", upload("a.png", png()))
        send(page, "Look")
        expect(page.locator(".progress")).to_contain_text("Reading")
        is_released.set()
        expect_messages(page, "Look", "Hello there.")


def test_the_servers_warnings_stand_under_the_reply(page):
    with serve_seeing(max_pictures=1) as client:
        page.goto(client.url)
        for turn in (1, 2):
            choose_files(page, "Attach", upload("a.png", png(turn)))
            send(page, "Look")
            expect(page.locator(".assistant .body")).to_have_text(["Hello there."] * turn)
            expect_idle(page)
        expect(page.locator(".assistant .notes")).to_contain_text("A note stands for each picture")
        expect(page.locator(".assistant .notes")).not_to_contain_text("messages[")


def test_a_reply_is_formatted_while_its_request_fills_the_queue(page):
    with serve_speaker(max_queue=1) as client:
        client.speaker.says("**Bold** and on", pausing_after="**Bold** and")
        page.goto(client.url)
        send(page, "Go")
        expect(page.locator(".body strong")).to_have_text("Bold")


def test_a_reply_that_can_no_longer_be_formatted_is_not_split_inside_a_sentence(chat, server):
    server.speaker.says("**One**\n\nFirst half, second half", pausing_after="**One**\n\nFirst half")
    send(chat, "Go")
    paragraphs = chat.locator(".assistant .body p")
    expect(paragraphs).to_have_text(["One", "First half"])
    chat.route("**/page/markdown", lambda route: route.abort())
    server.speaker.goes_on()
    expect(paragraphs).to_have_text(["One", "First half, second half"])
