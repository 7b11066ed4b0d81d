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
from gateway.cli.client import Client
from gateway.errors import ServerError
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
        print(f"{checkpoint.name} is ready: {_gigabytes(size)} in {checkpoint.folder}")


def list_models(url: str | None, settings: Settings) -> None:
    cached = cached_models(
        allow_pickle=settings.allow_pickle, trust_remote_code=settings.trust_remote_code
    )
    rows = {model.name: _cached_row(model) for model in cached}
    for card in _served_models(url, settings):
        if card["id"] not in rows:
            rows[card["id"]] = _Row(_gigabytes(card.get("size", 0)), card.get("kind", "?"))
        rows[card["id"]].loaded = "yes" if card.get("loaded") else "no"
    if not rows:
        print("No model is downloaded yet. Try: stateroom pull")
        return
    width = max(map(len, rows))
    for name, row in {"MODEL": _Row("SIZE", "KIND", "LOADED"), **rows}.items():
        print(f"{name:<{width}}  {row.size:>9}  {row.kind:<11}  {row.loaded}{row.note}")


def _cached_row(model: CachedModel) -> _Row:
    note = f"  (cannot start: {model.refusal})" if model.refusal else ""
    return _Row(_gigabytes(model.size), model.kind, note=note)


def _served_models(url: str | None, settings: Settings) -> list[dict[str, Any]]:
    address = url or f"http://{settings.host}:{settings.port}"
    with closing(Client(address, settings)) as client:
        try:
            return list(client.get("/v1/models")["data"])
        except ServerError:
            if url:
                raise
            return []  # the user named no server, so there need not be one


def _gigabytes(size: int) -> str:
    return f"{size / 1e9:.2f} GB"
