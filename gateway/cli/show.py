"""`stateroom show`: what a model is, from its files. It loads no weights, and downloads nothing."""

import json
import logging
from contextlib import closing
from pathlib import Path

from backends.checkpoint.checkpoint import Checkpoint
from backends.checkpoint.kind import is_encoder_decoder
from backends.checkpoint.stores.lookup import first_named
from backends.loader.cached_models import CachedModel, cached_models
from backends.protocol import LoadError
from backends.system.hardware import Hardware
from gateway.catalog.catalog import Entry
from gateway.catalog.default_sampling import as_options, default_sampling
from gateway.catalog.description import describe
from gateway.catalog.loader import ModelLoader
from gateway.catalog.names import LATEST
from gateway.cli.flags import FILES
from gateway.cli.invocation import Invocation
from gateway.cli.running_server import NoServerError, RunningServer, find_server, server_at
from gateway.cli.table import print_table, readable_size
from gateway.errors import ModelUnavailableError, ServerError
from gateway.settings import ModelEntry, Settings

Section = dict[str, object]  # an empty value is left out
NAME_ANOTHER_MODEL = {"revision", "weight_file"}


def show(name: str, url: str | None, invocation: Invocation) -> None:
    if url:
        _show_served(name, server_at(url, invocation.settings))
        return
    entry = invocation.models[0]
    cached = None
    if not (Path(entry.model).exists() or _names_files(entry, invocation)):
        cached = _find_cached(entry.model, invocation.settings)
    if cached:
        entry = entry.model_copy(update={"model": cached.address, "alias": cached.name})
    try:
        _show_files(entry, cached, invocation.settings)
    except (LoadError, ModelUnavailableError) as fault:
        if cached:
            _show_refused(cached, cached.refusal or str(fault))
        elif not invocation.flags & FILES and (server := _server_with(name, invocation.settings)):
            _show_served(name, server)  # such as an alias, which `list` shows too
        else:
            raise LoadError(str(fault)) from fault


def _names_files(entry: ModelEntry, invocation: Invocation) -> bool:
    stated = entry.model_fields_set | invocation.settings.model_fields_set
    return bool(stated & NAME_ANOTHER_MODEL)


def _find_cached(name: str, settings: Settings) -> CachedModel | None:
    """By the names that a server would know it by."""
    models = cached_models(
        allow_pickle=settings.allow_pickle, trust_remote_code=settings.trust_remote_code
    )
    wanted = name.casefold().removesuffix(LATEST)
    names = [(model.name.casefold().removesuffix(LATEST), model) for model in models]
    by_full_name = [model for full, model in names if full == wanted]
    by_short_name = [model for full, model in names if full.rpartition("/")[2] == wanted]
    of_the_hub = [model for model in by_short_name if not model.stored]
    stored = first_named(name, [model.stored for model in models if model.stored])
    by_stores_name = [model for model in models if stored and model.stored == stored]
    fits = by_full_name[:1] or of_the_hub or by_stores_name or by_short_name
    if len(fits) > 1:
        raise LoadError(f"{name} fits {' and '.join(model.name for model in fits)}")
    return next(iter(fits), None)


def _server_with(name: str, settings: Settings) -> RunningServer | None:
    try:
        server = find_server(settings)
    except NoServerError:
        return None
    return server if server.card(name) else None


def _show_files(entry: ModelEntry, cached: CachedModel | None, settings: Settings) -> None:
    loader = ModelLoader.of(entry, settings, Hardware(1), first=True)
    checkpoint = _open_quietly(loader)
    description = describe(Entry(checkpoint.name, checkpoint.kind, 0, loader))
    weights = description.weights
    model: Section = {
        "name": checkpoint.name,
        "kind": description.kind,
        "family": weights.architecture,
        "parameters": _count(weights.parameter_count),
        "precision": weights.precision,
        "context": description.context,
        "layers": weights.layers,
        "embedding length": description.embedding_length,
        "capabilities": ", ".join(description.capabilities),
        "system": checkpoint.modelfile.system and _quoted(checkpoint.modelfile.system),
        "cannot start": cached and cached.refusal,
    }
    sizes = {path: path.stat().st_size for path in checkpoint.tower_files}
    files: Section = {
        "store": cached and cached.store,
        "folder": checkpoint.folder,
        **{path.name: readable_size(size) for path, size in sizes.items()},
        "total": readable_size(sum(sizes.values())) if len(sizes) > 1 else None,
    }
    _print({"Model": model, "Default sampling": _sampling(checkpoint, loader), "Files": files})


def _open_quietly(loader: ModelLoader) -> Checkpoint:
    """`describe` opens it again, and would repeat each warning."""
    logging.disable(logging.WARNING)
    try:
        return loader.open()
    finally:
        logging.disable(logging.NOTSET)


def _show_refused(cached: CachedModel, refusal: str) -> None:
    model: Section = {"name": cached.name, "kind": cached.kind, "cannot start": refusal}
    files: Section = {
        "store": cached.store,
        "path": cached.path,
        "size": readable_size(cached.size),
    }
    _print({"Model": model, "Files": files})


def _show_served(name: str, server: RunningServer) -> None:
    card = server.card(name)
    if card is None:
        served = ", ".join(card["id"] for card in server.cards)
        raise ServerError(f"The server at {server.url} has no model {name}. Served: {served}.")
    with closing(server.client(card["id"])) as client:
        shown = client.post("/api/show")
    info = shown["model_info"]
    family = info.get("general.architecture")
    model: Section = {
        "name": card["id"],
        "kind": card["kind"],
        "family": family,
        "parameters": _count(info.get("general.parameter_count", 0)),
        "precision": card.get("precision") or shown["details"]["quantization_level"],
        "context": info.get(f"{family}.context_length"),
        "layers": info.get(f"{family}.block_count"),
        "embedding length": info.get(f"{family}.embedding_length"),
        "capabilities": ", ".join(shown["capabilities"]),
        "cannot start": " ".join(shown.get("warnings", ())),
    }
    sampling: Section = {}
    for line in shown["parameters"].splitlines():
        option, _, value = line.partition(" ")
        sampling[option] = f"{sampling.get(option, '')} {value}".strip()  # `stop` may be repeated
    sampling.pop("num_ctx", None)
    served_as: Section = {
        "url": server.url,
        "loaded": "yes" if card["loaded"] else "no",
        "size": readable_size(card["size"]),
    }
    _print({"Model": model, "Default sampling": sampling, "Server": served_as})


def _sampling(checkpoint: Checkpoint, loader: ModelLoader) -> Section:
    if checkpoint.is_embedder:
        return {}
    modelfile = checkpoint.modelfile
    encoder_decoder = is_encoder_decoder(checkpoint.config)
    sampling = default_sampling(checkpoint, loader.settings, encoder_decoder, vocab_size=0)
    values = {
        **as_options(sampling),
        "max_tokens": loader.settings.max_tokens or modelfile.max_tokens,
        "stop": " ".join(map(_quoted, modelfile.stops)),
    }
    return {name: str(value) for name, value in values.items() if value is not None}


def _quoted(text: str) -> str:
    """On one line, as /api/show has a stop sequence."""
    return json.dumps(text, ensure_ascii=False)


def _count(parameters: int) -> str:
    for suffix, unit in (("B", 1e9), ("M", 1e6), ("K", 1e3)):
        if parameters >= unit:
            return f"{parameters / unit:.1f}{suffix}"
    return str(parameters or "")


def _print(sections: dict[str, Section]) -> None:
    gap = ""
    for title, section in sections.items():
        if rows := [(f"  {name}", value) for name, value in section.items() if value]:
            print(gap + title)
            print_table(rows)
            gap = "\n"
