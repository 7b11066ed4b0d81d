"""Which models exist, and the names that reach them."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property

from backends.checkpoint.checkpoint import Checkpoint
from backends.checkpoint.stores.stored_model import StoredModel
from backends.loader.cached_models import CachedModel, cached_models
from backends.protocol import LoadError
from backends.system.hardware import Hardware, HardwareOptions, choose_hardware
from gateway.catalog import names
from gateway.catalog.disk_key import installation_key
from gateway.catalog.failed_load import FailedLoad
from gateway.catalog.loader import ModelLoader
from gateway.catalog.model import LoadedModel, Model
from gateway.catalog.unserved_name import how_to_serve
from gateway.catalog.weight_facts import WeightFacts
from gateway.engine.disk.page_files import private_folder
from gateway.engine.limits import EngineLimits
from gateway.errors import ModelUnavailableError, RequestError, quoted
from gateway.settings import DEFAULT_MODEL, ModelEntry, Settings
from gateway.translation.formats import TranslationFormat

GENERATING = ("chat", "translation")
ALL_KINDS = (*GENERATING, "embedding", "rerank")


@dataclass(eq=False)
class Entry:
    name: str
    kind: str
    size: int  # of its weights: in memory once it has been opened, and before that on disk
    loader: ModelLoader | None  # None if it cannot be loaded again
    model: LoadedModel | None = None
    original_name: str = ""  # the name that it has apart from its alias
    created: int = field(default_factory=lambda: int(time.time()))
    weights: WeightFacts = field(default_factory=WeightFacts)  # empty until it has been opened
    stored: StoredModel | None = None  # if Ollama or LM Studio holds it
    # Only `LoadedModels` changes these.
    leases: set[int] = field(default_factory=set)  # a number for each request that uses it
    last_used: float = field(default_factory=time.monotonic)
    keep_alive: float | None = None  # seconds, if the latest request overrode --keep-alive
    failed_load: FailedLoad | None = None

    def translation_format(self) -> TranslationFormat | None:
        """It loads nothing, but may read a tokenizer, so it belongs off the event loop."""
        if isinstance(model := self.model, Model):
            return model.translation
        return self._translation_format_in_files

    @cached_property
    def _translation_format_in_files(self) -> TranslationFormat | None:
        assert self.loader
        try:
            return self.loader.read_translation_format()
        except LoadError as fault:
            raise self.unavailable(fault) from None

    def unavailable(self, fault: LoadError) -> ModelUnavailableError:
        assert self.loader
        return ModelUnavailableError(self.loader.for_clients(fault, self.name))


@dataclass
class Catalog:
    entries: list[Entry]  # the first of each kind is that kind's default
    limits: EngineLimits
    hardware: Hardware
    settings: Settings
    model_memory: int | None = None
    installation: str = ""  # its key, if prefixes are kept on disk

    @property
    def models(self) -> list[LoadedModel]:
        return [entry.model for entry in self.entries if entry.model]

    def knows(self, name: str | None, kinds: Sequence[str]) -> bool:
        return bool(self._candidates(name or "", kinds))

    def find(self, name: str | None, kinds: Sequence[str] = GENERATING) -> Entry:
        """An unknown name makes it list the stores, so that case belongs off the event loop."""
        matches = self._candidates(name or "", kinds)
        if not matches:
            advice = how_to_serve(name or "", on_demand=self.settings.on_demand)
            raise self._not_found(name, f"is no {' or '.join(kinds)} model served here", advice)
        if len(matches) > 1:
            raise self._not_found(name, "fits several models")
        entry = matches[0]
        self.check_kind(entry, kinds)
        return entry

    def check_kind(self, entry: Entry, kinds: Sequence[str]) -> None:
        if entry.kind in kinds:
            return
        fitting = ", ".join(other.name for other in self.entries if other.kind in kinds)
        raise RequestError(
            f"{entry.name} is a model for {entry.kind}, and this request needs one for "
            f"{' or '.join(kinds)}. Served for that: {fitting or 'none'}.",
            "model",
        )

    def translator(self, name: str | None) -> Entry:
        """For translation, the default is a model made for it, if there is one."""
        if name in (None, "", "default"):
            for entry in self.entries:
                # A model that is not loaded yet is assumed to know how to translate.
                if entry.kind == "translation" and getattr(entry.model, "translation", True):
                    return entry
        return self.find(name)

    def discover(self) -> None:
        """Adds what is new in the hub's cache and in the other stores. Nothing is ever fetched."""
        if not self.settings.on_demand:
            return
        for cached in _offered(self.settings):
            if self._serves(cached):
                continue
            name = cached.name
            if cached.stored and names.is_taken(name, self.entries):
                name = cached.stored.address
            entry = ModelEntry(model=cached.address, alias=name)
            loader = ModelLoader.of(
                entry, self.settings, self.hardware, first=False, installation=self.installation
            )
            self.entries.append(Entry(name, cached.kind, cached.size, loader, stored=cached.stored))

    def open(self, entry: Entry) -> Checkpoint:
        """Learns the entry's size from its files. Like `build`, it belongs off the event loop."""
        assert entry.loader
        checkpoint = entry.loader.open()
        entry.weights = entry.loader.weight_facts(checkpoint)
        room = self.model_memory or self.hardware.free_memory()
        entry.size = entry.loader.check_fits(checkpoint, room, is_budget=bool(self.model_memory))
        return checkpoint

    def build(self, entry: Entry, checkpoint: Checkpoint) -> LoadedModel:
        loader = entry.loader
        assert loader
        loader.check_fits(checkpoint, self.hardware.free_memory())
        return loader.with_context_that_fits(loader.build(checkpoint), self.limits.memory)

    def _serves(self, cached: CachedModel) -> bool:
        if cached.stored:
            return any(e.stored and e.stored.address == cached.address for e in self.entries)
        served = [entry.name for entry in self.entries]
        origins = [entry.original_name for entry in self.entries if not entry.stored]
        return cached.name in served or cached.name in origins

    def _candidates(self, name: str, kinds: Sequence[str]) -> list[Entry]:
        if len(name) > names.LONGEST_NAME:
            return []
        if matches := names.matches(name, self.entries):
            return matches
        if names.means_default(name):
            return [entry for entry in self.entries if entry.kind in kinds][:1]
        return []

    def _not_found(self, name: str | None, problem: str, advice: str | None = None) -> RequestError:
        served = ", ".join(entry.name for entry in self.entries)
        message = f"The model {quoted(name or 'default')} {problem}. Served: {served}."
        if advice:
            message += f" {advice}."
        return RequestError(message, "model", code="model_not_found", status=404)


def _offered(settings: Settings) -> list[CachedModel]:
    """The cached models that these settings let start."""
    cached = cached_models(
        allow_pickle=settings.allow_pickle, trust_remote_code=settings.trust_remote_code
    )
    return [model for model in cached if not model.refusal]


def load_catalog(models: Sequence[str | ModelEntry], settings: Settings) -> Catalog:
    hardware = choose_hardware(
        HardwareOptions(**{f.name: getattr(settings, f.name) for f in fields(HardwareOptions)})
    )
    if not (models or (settings.on_demand and _offered(settings))):
        models = [DEFAULT_MODEL]
    model_memory: int | None = settings.model_memory
    if settings.on_demand and not model_memory:
        model_memory = hardware.model_memory()

    prefix_folder = None
    installation = ""
    if settings.prefix_folder:
        if not settings.prefix_cache:
            raise LoadError("--prefix-folder cannot be used with --no-prefix-cache")
        prefix_folder = private_folder(settings.prefix_folder)
        installation = installation_key(hardware.device)

    given = [ModelEntry(model=model) if isinstance(model, str) else model for model in models]
    alone = len(given) == 1 and not settings.on_demand
    loaders = [
        ModelLoader.of(
            each, settings, hardware, first=index == 0, alone=alone, installation=installation
        )
        for index, each in enumerate(given)
    ]
    opened = [(loader, loader.open(download=True)) for loader in loaders]
    room = hardware.expansion_memory() - (settings.cache_memory or 0)
    room = min(room, model_memory or room)
    hardware = replace(hardware, spare_bytes=_share_of_spare_bytes(opened, room))

    entries: list[Entry] = []
    for loader, checkpoint in opened:
        loader = replace(loader, hardware=replace(hardware, dtype=loader.hardware.dtype))
        entry = _entry(loader, checkpoint, model_memory, entries)
        if any(entry.name.casefold() == other.name.casefold() for other in entries):
            raise LoadError(f"Two models have the name {entry.name}; give one an alias")
        entries.append(entry)

    unclaimed = 0
    if model_memory:
        unclaimed = model_memory - sum(entry.size for entry in entries if entry.model)
    memory = int(settings.cache_memory or hardware.cache_memory(set_aside=unclaimed))
    for entry in entries:
        if entry.model and entry.loader:
            entry.model = entry.loader.with_context_that_fits(entry.model, memory)
    limits = EngineLimits(
        memory,
        prefix_cache=settings.prefix_cache,
        prefix_folder=prefix_folder,
        prefix_folder_size=settings.prefix_folder_size,
    )
    catalog = Catalog(entries, limits, hardware, settings, model_memory, installation)
    catalog.discover()
    return catalog


def _share_of_spare_bytes(opened: Sequence[tuple[ModelLoader, Checkpoint]], room: int) -> int:
    """Of what is left when all are loaded, so that expanding one model keeps out no other."""
    spare = room - sum(loader.weight_bytes(checkpoint) for loader, checkpoint in opened)
    drafts = sum(bool(loader.settings.draft_model) for loader, _ in opened)
    return max(spare, 0) // max(len(opened) + drafts, 1)


def _entry(
    loader: ModelLoader, checkpoint: Checkpoint, model_memory: int | None, earlier: Sequence[Entry]
) -> Entry:
    """A named model is loaded at once, unless the earlier ones have filled the budget."""
    free = loader.hardware.free_memory()
    resident = sum(entry.size for entry in earlier if entry.model)
    room = min(model_memory, free + resident) if model_memory else free
    size = loader.check_fits(checkpoint, room, is_budget=room == model_memory)
    model = None if model_memory and resident + size > model_memory else loader.build(checkpoint)
    kind = model.kind if model else checkpoint.kind
    return Entry(
        checkpoint.name,
        kind,
        size,
        loader,
        model,
        original_name=checkpoint.files.name,
        weights=loader.weight_facts(checkpoint),
        stored=checkpoint.stored,
    )
