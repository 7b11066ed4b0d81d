"""`stateroom pull` and `stateroom list`"""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

from backends.loader.cached_models import CachedModel, cached_models
from backends.loader.check_runnable import check_runnable
from backends.loader.gather_files import gather_files
from backends.protocol import LoadError
from backends.system.hardware import Hardware
from gateway.catalog.loader import ModelLoader
from gateway.cli.caches import own_caches, total_size
from gateway.cli.client import Client
from gateway.cli.running_server import NoServerError, NothingListensError, find_server
from gateway.cli.table import gigabytes, print_table
from gateway.cli.terminal import say, warn
from gateway.settings import DEFAULT_MODEL, ModelEntry, Settings


@dataclass
class _Row:
    size: str
    kind: str
    loaded: str = "no"
    note: str = ""


def pull(models: Sequence[ModelEntry], settings: Settings) -> None:
    alone = len(models) <= 1 and not settings.on_demand
    for index, model in enumerate(models or [ModelEntry(model=DEFAULT_MODEL)]):
        loader = ModelLoader.of(model, settings, Hardware(1), first=index == 0, alone=alone)
        checkpoint = loader.open(download=True)
        try:
            # Its files are looked up again, as a start with no network will do it.
            source = loader.source
            if checkpoint.quantize_refusal:
                source = replace(source, quantize=None)
            gathered = gather_files(source, download=False)
            check_runnable(gathered, checkpoint.config)
        except LoadError as fault:
            raise LoadError(f"{model.model} is downloaded, but cannot start: {fault}") from fault
        size = sum(path.stat().st_size for path in checkpoint.tower_files)
        print(f"{checkpoint.name} is ready: {gigabytes(size)} in {checkpoint.folder}")


def list_models(url: str | None, settings: Settings) -> None:
    cached = cached_models(
        allow_pickle=settings.allow_pickle, trust_remote_code=settings.trust_remote_code
    )
    rows = {model.name: _cached_row(model) for model in cached}
    for card in _served_models(url, settings):
        if card["id"] not in rows:
            rows[card["id"]] = _Row(gigabytes(card.get("size", 0)), card.get("kind", "?"))
        rows[card["id"]].loaded = "yes" if card.get("loaded") else "no"
    if rows:
        header = ("MODEL", "SIZE", "KIND", "LOADED", "")
        lines = [(name, r.size, r.kind, r.loaded, r.note) for name, r in rows.items()]
        print_table([header, *lines], right={1})
    else:
        print("No model is downloaded yet. Try: stateroom pull")
    if caches := own_caches(settings):
        # Not on standard output, where scripts take each line for a model.
        size = total_size(caches)
        say(f"\nStateroom's own caches take {size} more. `stateroom cache clear` removes them.")


def _cached_row(model: CachedModel) -> _Row:
    """The store is a note and no column, since scripts take LOADED for the last one."""
    notes = []
    if model.stored:
        notes.append(f"(in {model.store})")
    if model.refusal:
        notes.append(f"(cannot start: {model.refusal})")
    return _Row(gigabytes(model.size), model.kind, note=" ".join(notes))


def _served_models(url: str | None, settings: Settings) -> list[dict[str, Any]]:
    if url:
        with closing(Client(url, settings)) as client:
            return list(client.get("/v1/models")["data"])
    try:
        return find_server(settings).cards
    except NothingListensError:
        return []  # the user named no server, so there need not be one
    except NoServerError as fault:
        warn(f"{fault}, so no model is shown as loaded.")
        return []
