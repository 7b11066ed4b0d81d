"""`stateroom pull` and `stateroom list`"""

from collections.abc import Sequence
from contextlib import closing, suppress

from backends.checkpoint.hub.cached_models import cached_models
from backends.system.hardware import Hardware
from gateway.catalog.loader import ModelLoader
from gateway.cli.client import Client
from gateway.errors import ServerError
from gateway.settings import DEFAULT_MODEL, ModelEntry, Settings


def pull(models: Sequence[ModelEntry], settings: Settings) -> None:
    for index, model in enumerate(models or [ModelEntry(model=DEFAULT_MODEL)]):
        checkpoint = ModelLoader.of(model, settings, Hardware(1), first=index == 0).open()
        size = sum(path.stat().st_size for path in checkpoint.weight_files)
        print(f"{checkpoint.name} is ready: {_gigabytes(size)} in {checkpoint.folder}")


def list_models(url: str | None, settings: Settings) -> None:
    rows = {model.name: [_gigabytes(model.size), model.kind, "no"] for model in cached_models()}
    address = url or f"http://{settings.host}:{settings.port}"
    client = Client(address, settings)
    with closing(client), suppress(*(() if url else (ServerError,))):  # there may be no server
        for card in client.get("/v1/models")["data"]:
            row = rows.setdefault(
                card["id"], [_gigabytes(card.get("size", 0)), card.get("kind", "?"), "no"]
            )
            row[2] = "yes" if card.get("loaded") else "no"
    if not rows:
        print("No model is downloaded yet. Try: stateroom pull")
        return
    width = max(map(len, rows))
    for name, (size, kind, loaded) in {"MODEL": ["SIZE", "KIND", "LOADED"], **rows}.items():
        print(f"{name:<{width}}  {size:>9}  {kind:<11}  {loaded}")


def _gigabytes(size: int) -> str:
    return f"{size / 1e9:.2f} GB"
