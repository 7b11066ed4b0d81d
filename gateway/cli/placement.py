"""Decides where a command's model runs: at --url, on the running server, or in this process."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field

from gateway.cli.client import Client
from gateway.cli.flags import HOST_AND_PORT, LOADING, SAMPLING, SERVING, flag_list
from gateway.cli.invocation import Invocation
from gateway.cli.process import exiting_at_once_on_ctrl_c
from gateway.cli.running_server import (
    Card,
    NoServerError,
    RunningServer,
    find_server,
)
from gateway.cli.status_line import loading_status
from gateway.cli.terminal import tell, warn
from gateway.settings import DEFAULT_MODEL, ModelEntry, Settings

# A server that has other values for these gives other answers.
SHAPE_THE_ANSWER = {
    *("revision", "weight_file", "config_file", "tokenizer_file", "chat_template"),
    *("quantize", "quantize_cache", "dtype", "context_length"),
}
CARD_FIELDS = {"dtype": "dtype", "context_length": "max_model_len"}


@dataclass(frozen=True)
class Placement:
    settings: Settings
    entry: ModelEntry | None  # the model's own settings
    name: str | None  # None if that is left to the server
    url: str | None = None  # None if it is loaded here
    server: RunningServer | None = None  # if it was found, rather than named
    card: Card = field(default_factory=dict)  # what that server says of the model
    reason: str = ""  # why it is loaded here

    @contextmanager
    def connect(self, **fields: object) -> Iterator[Client]:
        """`fields` go into every request."""
        if self.server:
            with closing(self.server.client(self.name, **fields)) as client:
                yield client
        elif self.url:
            with closing(Client(self.url, self.settings, self.name, **fields)) as client:
                yield client
        else:
            with self._loaded_here(fields) as client:
                yield client

    def __str__(self) -> str:
        where = f"at {self.url}" if self.url else "in this process"
        return f"{self.name or 'the default model'} {where}"

    @contextmanager
    def _loaded_here(self, fields: dict[str, object]) -> Iterator[Client]:
        tell(f"{self.reason}, so {self.name or 'the model'} is loaded here.")
        models = [self.entry] if self.entry else []
        with loading_status(models, self.settings):
            # These take a while to import, and a running server needs none of them.
            with exiting_at_once_on_ctrl_c():
                from gateway.catalog.catalog import load_catalog
                from gateway.cli.serve import private_server, private_settings

            settings = private_settings(self.settings)
            catalog = load_catalog(models, settings)
        with (
            private_server(catalog) as server,
            closing(Client(server.url, settings, **fields)) as client,
        ):
            yield client


def place(url: str | None, invocation: Invocation, default: str | None = None) -> Placement:
    """With no model named or configured, it is `default`, or else any that chats."""
    settings = invocation.settings
    entry = next(iter(invocation.models), None)
    invocation.warn_of_unused(SERVING, "only `serve` takes that")
    if url:
        warn_of_unused_with_url(invocation)
        return Placement(settings, entry, invocation.name, url)

    if default and not entry:
        entry = ModelEntry(model=default)
    if flags := invocation.flags & LOADING:
        return _here(settings, entry, f"Only a load can honour {flag_list(flags)}")
    try:
        server = find_server(settings)
    except NoServerError as fault:
        return _here(settings, entry, str(fault))

    card = _served(server, entry, is_configured=entry in invocation.configured)
    if card is None:
        return _here(settings, entry, f"The server at {server.url} is not known to have it")
    entry = _entry_of(card, invocation.configured) or entry
    return Placement(settings, entry, card["id"], server.url, server, card)


def warn_of_unused_with_url(invocation: Invocation) -> None:
    invocation.warn_of_unused(LOADING, "the server at --url has loaded its model its own way")
    invocation.warn_of_unused(HOST_AND_PORT, "--url names the server")


def tell_of_standing(invocation: Invocation, placement: Placement, *, sampling: bool) -> None:
    """`sampling` is whether the standing settings for it are sent in the request."""
    names = LOADING if sampling else LOADING | SAMPLING
    if not placement.url:
        return
    standing = invocation.standing(names, placement.entry)
    kept = [name for name, value in standing.items() if not _reports(placement, name, value)]
    notice = f"Of your settings, the server keeps its own {', '.join(kept)}."
    if SHAPE_THE_ANSWER.intersection(kept):
        warn(notice)
    elif kept:
        tell(notice)


def _reports(placement: Placement, setting: str, value: object) -> bool:
    """Whether the server is known to have that value too."""
    return setting in CARD_FIELDS and placement.card.get(CARD_FIELDS[setting]) == value


def _here(settings: Settings, entry: ModelEntry | None, reason: str) -> Placement:
    if entry:
        return Placement(settings, entry, entry.model, reason=reason)
    name = None if settings.on_demand else DEFAULT_MODEL
    return Placement(settings, None, name, reason=reason)


def _served(server: RunningServer, entry: ModelEntry | None, *, is_configured: bool) -> Card | None:
    if entry is None:
        return next((card for card in server.cards if card["kind"] == "chat"), None)
    if entry.alias:
        return server.card(entry.alias)
    if not os.path.exists(os.path.expanduser(entry.model)):  # noqa: PTH110, PTH111 - neither raises
        return server.card(entry.model)
    # Of a file or folder, a server tells only the name, which another model may have too.
    name = entry.model
    if is_configured:
        from backends.checkpoint.hub.files import ModelFiles

        name = ModelFiles(entry.model).name
    return next((card for card in server.cards if card["id"] == name), None)


def _entry_of(card: Card, configured: list[ModelEntry]) -> ModelEntry | None:
    return next((entry for entry in configured if card["id"] == (entry.alias or entry.model)), None)
