"""The page says what happened, in plain words, and takes that back when it no longer holds."""

import re
from dataclasses import replace

import pytest
from playwright.sync_api import expect

from tests.support.browser import (
    Speaker,
    button,
    draft,
    exchange,
    expect_idle,
    expect_messages,
    picture,
    press,
    send,
    serve_speaker,
)
from tests.support.relay import relay_to
from tests.support.scripted import scripted_model
from tests.support.servers import serve_models, serve_process, wait_until

DEAD = "The server does not answer"


def test_a_server_that_is_killed_in_a_reply_and_started_again_finishes_it(page):
    arguments = ("HuggingFaceTB/SmolLM2-135M-Instruct", "--backend", "cpu", "--max-tokens", "150")
    body = page.locator(".assistant .body")
    with serve_process(*arguments) as first, relay_to(first) as relay:
        page.goto(relay.url)
        page.get_by_text("Sampling").click()
        page.get_by_label("Temperature").fill("0")
        send(page, "Write a long story about a lighthouse keeper.")
        wait_until(lambda: first.get("/status").json()["generated_tokens"] >= 10, 90)
        first.process.kill()
        expect(page.locator("#notices")).to_contain_text(DEAD)
        expect(page.locator(".facts")).to_contain_text("interrupted")
        expect(body).to_have_text(re.compile(r"\w+ \w+"))
        picture(page, "dead-server")
        start = body.text_content()
        with serve_process(*arguments) as second:
            relay.lead_to(second)
            expect(page.get_by_role("alert")).to_have_count(0)
            press(page, "Continue")
            expect(page.locator(".facts")).to_contain_text("150 tokens")
            expect(body).to_have_text(re.compile(re.escape(start.strip()) + r".*\w", re.DOTALL))
            expect(page.locator(".pager")).to_have_count(0)


def test_a_message_to_a_dead_server_is_kept_and_answered_later(page, server, relay):
    page.goto(relay.url)
    expect(page.locator("#model")).to_have_value("acme/Scripted")
    relay.lead_to(None)
    send(page, "Anyone?")
    expect(page.locator("#notices")).to_contain_text(DEAD)
    expect(button(page, "Try again")).to_be_visible()
    expect(page.locator("body")).not_to_contain_text("fetch")
    relay.lead_to(server)
    expect(page.get_by_role("alert")).to_have_count(0)
    press(page, "Get a reply")
    expect_messages(page, "Anyone?", "Hello there.")


def test_a_broken_connection_to_a_live_server_is_reported_too(page, server, relay):
    server.speaker.says("First half, second half", pausing_after="First half")
    page.goto(relay.url)
    send(page, "Go")
    expect_messages(page, "Go", "First half")
    relay.lead_to(server)
    expect(page.locator("#messages .alarm")).to_have_text("The connection to the server was lost.")
    exchange(page, server, "Next", "Fine")
    expect(page.get_by_role("alert")).to_have_count(0)


def test_a_silent_server_is_reported_until_it_speaks(page, server, relay):
    page.clock.install()
    page.goto(relay.url)
    expect(page.locator("#model")).to_have_value("acme/Scripted")
    relay.flowing.clear()
    with page.expect_request("**/v1/chat/completions"):
        send(page, "Go")
    page.clock.fast_forward("00:11")
    expect(page.locator("#notices")).to_contain_text("silent")
    relay.flowing.set()
    expect_messages(page, "Go", "Hello there.")
    expect(page.get_by_role("alert")).to_have_count(0)


def test_a_wrong_key_is_named_and_a_dismissed_prompt_can_be_opened_again(page):
    with serve_speaker(api_key=["sesame"]) as client:
        page.goto(client.url)
        key = page.get_by_label("This server needs an API key")
        for wrong in ("barley", "sésame"):
            key.fill(wrong)
            key.press("Enter")
            expect(key).to_have_value("")
            expect(page.locator("#key-problem")).to_contain_text("not right")
        page.keyboard.press("Escape")
        expect(page.locator("#notices")).to_contain_text("needs an API key")
        page.get_by_role("link", name="Status").click()
        expect(page.locator("#status-problem")).to_be_visible()
        expect(key).to_be_hidden()
        press(page, "Enter the key")
        key.fill(" sesame ")
        key.press("Enter")
        expect(page.locator("#models")).to_contain_text("acme/Scripted")
        expect(page.get_by_role("alert")).to_have_count(0)
        expect(page.locator("#key")).to_have_value("")
        for view, select in (("Chat", "#model"), ("Translate", "#translation-model")):
            page.get_by_role("link", name=view).click()
            expect(page.locator(select)).to_have_value("acme/Scripted")


def test_a_key_that_changes_does_not_catch_what_is_being_typed(page, server, relay):
    page.goto(relay.url)
    exchange(page, server, "One", "1")
    with serve_speaker(api_key=["sesame"]) as keyed:
        relay.lead_to(keyed)
        page.evaluate("dispatchEvent(new Event('focus'))")
        expect(page.locator("#notices")).to_contain_text("needs an API key")
        expect(draft(page)).to_be_focused()
    relay.lead_to(server)
    exchange(page, server, "Two", "2")
    expect(page.get_by_role("alert")).to_have_count(0)


def test_sending_asks_again_for_a_key_that_was_not_given(page):
    with serve_speaker(api_key=["sesame"]) as client:
        page.goto(client.url)
        press(page, "Cancel")
        draft(page).fill("Hello")
        draft(page).press("Enter")
        page.get_by_label("This server needs an API key").fill("sesame")
        page.keyboard.press("Enter")
        expect_messages(page, "Hello", "Hello there.")


def test_a_full_chat_goes_on_without_its_oldest_turns_and_keeps_them(page):
    with serve_speaker(speaker=Speaker(context=300)) as client:
        page.goto(client.url)
        for letter in "abc":
            exchange(page, client, letter * 50, "Yes")
        send(page, "d" * 190)
        expect(page.get_by_role("alert")).to_contain_text("longer than the model can read (300")
        press(page, "Leave out the oldest turns")
        expect(page.locator(".assistant .body")).to_have_text(["Yes"] * 4)
        expect(page.locator(".divider")).to_contain_text("no longer shown the 4 messages above")
        assert "ccc" in client.speaker.last_prompt()
        assert "bbb" not in client.speaker.last_prompt()
        expect_idle(page)
        press(page, "Replay")
        expect(page.get_by_text("Replayed: identical")).to_be_visible()
        press(page, "Regenerate")
        expect(page.locator(".facts").last).to_contain_text("4 tokens")
        expect_idle(page)
        expect(page.locator(".pager")).to_contain_text("2 / 2")

        send(page, "e" * 400)
        press(page, "Leave out the oldest turns")
        expect(page.get_by_role("alert")).to_contain_text("This message alone is longer")
        expect(page.locator(".user")).to_have_count(5)
        page.get_by_text("Sampling").click()
        page.get_by_label("System message").fill("Be brief.")
        expect(page.get_by_role("alert")).to_have_count(0)


def test_a_failure_in_the_middle_of_a_chat_stays_in_view(chat, server):
    for turn in range(8):
        exchange(chat, server, f"Question {turn}", "Yes")
    chat.route("**/v1/chat/completions", lambda route: route.fulfill(status=500, body=""))
    chat.get_by_role("button", name="Regenerate").nth(1).click()
    expect(chat.locator(".user")).to_have_count(8)
    expect(chat.get_by_role("alert")).to_be_in_viewport()


def test_a_reply_that_fills_the_context_says_so_and_offers_room(page):
    with serve_speaker(speaker=Speaker(context=200)) as client:
        page.goto(client.url)
        exchange(page, client, "a" * 100, "Yes")
        client.speaker.says("b" * 100)
        send(page, "More")
        expect(page.locator(".facts").last).to_contain_text("context is full")
        press(page, "Leave out the oldest turns")
        expect(page.locator(".assistant .body").last).to_have_text("b" * 100)


def test_a_bad_control_value_is_named_and_nothing_is_sent_with_it(chat):
    sent = []
    chat.on("request", lambda request: "completions" in request.url and sent.append(request))
    chat.get_by_text("Sampling").click()
    for label, value, rule in [
        ("Temperature", "3", "from 0 to 2"),
        ("Temperature", "warm", "from 0 to 2"),
        ("Top-p", "-1", "from 0 to 1"),
        ("Token limit", "0", "1 or more"),
        ("Token limit", "1,000", "whole number"),
        ("Seed", "1e3", "whole number"),
        ("Seed", "9007199254740993", "15 digits"),
    ]:
        chat.get_by_label(label).fill(value)
        chat.get_by_text("Sampling").click()
        send(chat, "Hello")
        expect(chat.get_by_label(label)).to_be_focused()
        expect(chat.get_by_role("alert")).to_contain_text(rule)
        chat.get_by_label(label).fill("")
        expect(chat.get_by_role("alert")).to_have_count(0)
    expect(draft(chat)).to_have_value("Hello")
    assert sent == []


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"fingerprint": "fp_other"}, "does not run as it did then"),
        ({"template": scripted_model(template="{{ messages }}").template}, "another prompt"),
        ({}, "report this as a fault"),
    ],
)
def test_a_replay_that_differs_says_why_and_is_kept(page, server, relay, changes, reason):
    page.goto(relay.url)
    exchange(page, server, "Go", "First")
    with serve_models(replace(scripted_model(Speaker("Second")), **changes)) as changed:
        relay.lead_to(changed)
        press(page, "Replay")
        expect(page.locator(".verdict")).to_contain_text("Replayed: different")
        expect(page.locator(".verdict")).to_contain_text(reason)
        expect_messages(page, "Go", "First")
        press(page, "Next version")
        expect_messages(page, "Go", "Second")


def test_a_replay_on_another_day_gets_the_date_of_the_first(page):
    template = "{{ strftime_now('%Y') }}{{ messages[-1].content }}"
    with serve_models(scripted_model(template=template)) as client:
        page.goto(client.url)
        send(page, "Go")
        expect_messages(page, "Go", "Hello there.")
        expect_idle(page)
        with page.expect_request("**/v1/chat/completions") as replayed:
            press(page, "Replay")
        assert re.match(r"\d{4}-", replayed.value.post_data_json["template_date"])
        expect(page.get_by_text("Replayed: identical")).to_be_visible()
