"""What a release offered and stored still works.

`interface-*.json` lists flags, routes, metrics and reply fields. The other files are as each format
was stored: the config file, chats in local storage, the browser's database, and an export.
"""

import json
import re
import subprocess
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.support.browser import choose_files, draft, expect_messages, press
from tests.support.servers import COMMAND, serve_process, user

HERE = Path(__file__).parent
HELLO = user("Name a river.")
POSTS = {
    "/v1/chat/completions": {
        "model": "small",
        "messages": HELLO,
        "max_tokens": 2,
        "seed": 1,
        "logprobs": True,
        "top_logprobs": 1,
    },
    "/v1/completions": {"prompt": "One,", "max_tokens": 2, "seed": 1, "logprobs": 1, "echo": True},
    "/completions": {"model": "t5-small", "prompt": "translate English to German: The door."},
    "/v1/responses": {"input": HELLO, "max_output_tokens": 2, "temperature": 0},
    "/v1/messages": {"messages": HELLO, "max_tokens": 2, "temperature": 0},
    "/v1/messages/count_tokens": {"messages": HELLO},
    "/v1/embeddings": {"input": "A river."},
    "/translate": {"text": "The door is open.", "translate_to": "fr"},
    "/detect": {"q": "The door of the old house is open."},
    "/tokenize": {"prompt": "A river."},
    "/detokenize": {"tokens": [50]},
}
GETS = ["/v1/models", "/v1/models/small", "/languages", "/tokenizer_info", "/status"]


def promised(kind):
    names = {
        name for path in HERE.glob("interface-*.json") for name in json.loads(path.read_text())
    }
    of_kind = {name.removeprefix(f"{kind} ") for name in names if name.startswith(f"{kind} ")}
    assert of_kind
    return of_kind


def field_paths(value, at):
    if isinstance(value, list):
        for item in value:
            yield from field_paths(item, f"{at}[]")
    elif isinstance(value, dict):
        for key, item in value.items():
            yield f"{at}.{key}"
            yield from field_paths(item, f"{at}.{key}")


@pytest.fixture(scope="module", params=sorted(HERE.glob("config-*.toml")), ids=lambda p: p.stem)
def server(request):
    with serve_process("--config", request.param, "--backend", "cpu") as client:
        yield client


def test_every_flag_is_still_offered():
    offered = set()
    for command in {name.split()[0] for name in promised("flag")}:
        shown = subprocess.check_output([*COMMAND, command, "--help"], text=True)
        offered |= {f"{command} {flag}" for flag in re.findall(r"--[a-z][a-z-]*[a-z]", shown)}
    assert promised("flag") - offered == set()


def test_every_route_is_still_offered(server):
    paths = server.get("/openapi.json").json()["paths"]
    offered = {f"{method} {path}" for path, methods in paths.items() for method in methods}
    assert promised("route") - offered == set()


def test_every_field_and_metric_is_still_reported(server):
    replies = {path: server.post(path, json=body) for path, body in POSTS.items()}
    replies |= {path: server.get(path) for path in GETS}
    fields = {f for path, reply in replies.items() for f in field_paths(reply.json(), f"{path} ")}
    assert promised("field") - fields == set()

    metrics = re.findall(r"# TYPE (stateroom_\w+)", server.get("/metrics").text)
    assert promised("metric") - set(metrics) == set()


@pytest.mark.parametrize("stored", sorted(HERE.glob("chat-*.json")), ids=lambda p: p.stem)
def test_a_stored_chat_opens_whole(server, page, stored):
    entries = json.loads(stored.read_text())
    page.goto(f"{server.url}/health")
    for key, chat in entries.items():
        page.evaluate("([key, text]) => localStorage.setItem(key, text)", [key, json.dumps(chat)])
    page.goto(server.url)
    for chat in entries.values():
        for message in chat["messages"]:
            expect(page.locator("body")).to_contain_text(message["content"])


STORE = """({ version, tables, localStorage: entries }) => new Promise((resolve) => {
  Object.assign(localStorage, entries);
  const opening = indexedDB.open("stateroom", version);
  opening.onupgradeneeded = () => {
    for (const [name, { keyPath, records }] of Object.entries(tables)) {
      const table = opening.result.createObjectStore(name, { keyPath });
      records.forEach((record) => table.put(record));
    }
  };
  opening.onsuccess = () => resolve(opening.result.close());
})"""


def expect_chat_of_version_2(page):
    expect_messages(page, "Name a river.", "The Danube.")
    expect(page.locator("#system")).to_have_value("Be brief.")
    expect(page.locator(".user .files")).to_have_text("notes.txt")
    with page.expect_request("**/v1/chat/completions") as replay:
        press(page, "Replay")
    assert "The Nile is long." in replay.value.post_data
    press(page, "Previous version")
    expect_messages(page, "Name a river.", "The Nile.")


def test_the_browsers_storage_of_version_2_opens_whole(server, page):
    page.goto(f"{server.url}/health")
    page.evaluate(STORE, json.loads((HERE / "browser-v2.json").read_text()))
    page.goto(server.url)
    expect_chat_of_version_2(page)
    expect(draft(page)).to_have_value("And a lake?")
    page.get_by_role("link", name="Translate").click()
    expect(page.locator("#source")).to_have_value("The river.")
    expect(page.locator("#target")).to_have_value("Der Fluss.")


def test_an_export_of_version_2_opens_whole(server, page):
    page.goto(server.url)
    expect(page.locator("#model")).not_to_have_value("")
    choose_files(page, "Import", HERE / "export-v2.json")
    press(page, "Name a river.")
    expect_chat_of_version_2(page)
