"""`stateroom chat`, and how a command connects to a server of its own, or to a named one."""

import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress

from rich.console import Console

from gateway.catalog.catalog import load_catalog
from gateway.cli.client import Client
from gateway.cli.serve import private_server, private_settings
from gateway.errors import ServerError
from gateway.settings import ModelEntry, Settings

TRANSLATOR = "google-t5/t5-small"
# They are not printed, so that a model cannot send escape sequences to the terminal.
CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


@contextmanager
def connect(
    url: str | None, name: str | None, models: Sequence[ModelEntry], settings: Settings
) -> Iterator[Client]:
    with ExitStack() as stack:
        if url is None:
            settings = private_settings(settings)
            server = stack.enter_context(private_server(load_catalog(models[:1], settings)))
            url = server.url
            name = None  # it serves one model, which is its default
        yield stack.enter_context(closing(Client(url, settings, name)))


def chat(client: Client, system: str) -> None:
    with suppress(ImportError):
        import readline  # noqa: F401 - importing it gives input() editing and history
    start = [{"role": "system", "content": system}] if system else []
    messages = start
    while True:
        try:
            line = input("> " if sys.stdin.isatty() else "")
        except EOFError:
            return
        if line.strip() == "/clear":
            messages = start
        elif line.strip():
            asked = [*messages, {"role": "user", "content": line}]
            try:
                reply = _stream_reply(client, asked)
                messages = [*asked, {"role": "assistant", "content": reply}]
            except ServerError as fault:
                if not sys.stdin.isatty():
                    raise
                print(f"{fault} (/clear starts again)", file=sys.stderr)


def _stream_reply(client: Client, messages: list[dict[str, str]]) -> str:
    reply = ""
    dimmed = Console(stderr=True, style="dim", highlight=False, markup=False)
    # Ctrl-C ends the reply, not the chat.
    with (
        suppress(KeyboardInterrupt),
        closing(client.stream("/v1/chat/completions", messages=messages)) as events,
    ):
        for choice in (choice for event in events for choice in event["choices"]):
            text = choice["delta"].get("content") or ""
            reasoning = choice["delta"].get("reasoning_content") or ""
            dimmed.out(CONTROL_CHARACTERS.sub("", reasoning), end="")
            print(CONTROL_CHARACTERS.sub("", text), end="", flush=True)
            reply += text
            if choice.get("finish_reason") == "length":
                dimmed.out("\n[cut off at the end of the context]")
    print()
    return reply
