"""For tests of the page: what a user does there, and a model that pauses where a test says.

Set SCREENSHOTS to a folder to keep pictures of the page.
"""

import math
import os
import threading
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import expect

from tests.support.scripted import ScriptedBackend, scripted_model
from tests.support.servers import serve_models

PHONES = [{"width": 320, "height": 568}, {"width": 390, "height": 720}]


class Speaker(ScriptedBackend):
    def __init__(self, reply="Hello there.", context=8000, **info):
        super().__init__(reply, context, **info)
        self._pause_at = math.inf
        self._changed = threading.Condition()

    def says(self, reply, *, pausing_after=None):
        with self._changed:
            self.script = list(reply.encode()) if isinstance(reply, str) else reply
            self._pause_at = math.inf if pausing_after is None else len(pausing_after.encode())
            self._changed.notify_all()

    def goes_on(self, *, pausing_after=None):
        self.says(self.script, pausing_after=pausing_after)

    def last_prompt(self):
        return bytes(token for token in self.prompts[-1] if token < 256).decode()

    def _logits(self, said):
        with self._changed:
            assert self._changed.wait_for(lambda: said < self._pause_at, 120)
        return super()._logits(said)


@contextmanager
def serve_speaker(*others, speaker=None, **settings):
    speaker = speaker or Speaker()
    with serve_models(scripted_model(speaker), *others, **settings) as client:
        client.speaker = speaker
        try:
            yield client
        finally:
            speaker.goes_on()


def picture(page, name):
    if folder := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=Path(folder, f"{name}.png"))


def button(page, name):
    return page.get_by_role("button", name=name, exact=True).last


def press(page, name):
    button(page, name).click()


def draft(page):
    return page.get_by_label("Message", exact=True)


def send(page, text):
    expect(page.locator("#model")).not_to_have_value("")
    draft(page).fill(text)
    page.keyboard.press("Enter")


def expect_messages(page, *texts):
    expect(page.locator(".message .body")).to_have_text(list(texts))


def expect_idle(page):
    expect(page.locator("#messages")).not_to_have_class("busy")


def exchange(page, server, question, reply):
    server.speaker.says(reply)
    send(page, question)
    expect(page.locator(".message .body").nth(-2)).to_have_text(question)
    expect(page.locator(".message .body").last).to_have_text(reply)
    expect_idle(page)


def second_tab(page):
    tab = page.context.new_page()
    tab.goto(page.url)
    return tab


def upload(name, content):
    content = content.encode() if isinstance(content, str) else content
    return {"name": name, "mimeType": "application/octet-stream", "buffer": content}


def choose_files(page, name, files):
    """In the dialog that this button opens."""
    with page.expect_file_chooser() as chooser:
        press(page, name)
    chooser.value.set_files(files)


def downloaded(page, name):
    """The name and the bytes of the file that this button saves."""
    with page.expect_download() as saving:
        press(page, name)
    return saving.value.suggested_filename, Path(saving.value.path()).read_bytes()


def clipboard(page):
    page.context.grant_permissions(["clipboard-read"])
    return page.evaluate("navigator.clipboard.readText()")
