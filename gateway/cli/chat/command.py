"""Starts a chat: with a person at a terminal, or with one turn for each piped line."""

import sys
from contextlib import suppress
from dataclasses import replace

from gateway.cli.chat.conversation import Conversation
from gateway.cli.client import Client
from gateway.cli.invocation import Invocation
from gateway.cli.placement import place, tell_of_standing
from gateway.cli.terminal import tell
from gateway.errors import ServerError


def chat(url: str | None, system: str, seed: int | None, invocation: Invocation) -> None:
    placement = place(url, invocation)
    tell_of_standing(invocation, placement, sampling=True)
    fields = invocation.sampling(placement.entry)
    if seed is not None:
        fields["seed"] = seed
    with placement.connect(**fields) as client:
        conversation = Conversation(client, system, fields.get("max_tokens"))
        if sys.stdin.isatty():
            from gateway.cli.chat.interactive import chat_interactively

            named = replace(placement, name=placement.name or _default_model(client))
            chat_interactively(conversation, str(named))
            return
        if placement.url:
            tell(f"Asking {placement}.")
        _chat_by_lines(conversation)


def _default_model(client: Client) -> str | None:
    """Only for the banner, so a server that lists no models can still be chatted with."""
    with suppress(ServerError, LookupError, TypeError):
        for card in client.get("/v1/models")["data"]:
            if card["kind"] in ("chat", "translation"):
                return str(card["id"])
    return None


def _chat_by_lines(conversation: Conversation) -> None:
    """Only /clear is a command here. Any other line is text that a script wants answered."""
    with suppress(EOFError):
        while True:
            line = input()
            if line.strip() == "/clear":
                conversation.clear()
            elif line.strip():
                conversation.ask(line)
