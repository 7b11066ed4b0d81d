"""The models whose weights are whole in the Hugging Face cache, Ollama's store or LM Studio's.

It never uses the network.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

from huggingface_hub import constants

from backends.checkpoint.checkpoint import Source
from backends.checkpoint.gguf.header import read_header
from backends.checkpoint.hub.cache import earlier_snapshots
from backends.checkpoint.hub.folder import has_vocabulary, names_in, read_json
from backends.checkpoint.hub.weight_names import PICKLE_SUFFIXES, gguf_models, is_gguf, tag_of
from backends.checkpoint.kind import (
    EMBEDDING,
    RERANK,
    gguf_embedder_kind,
    is_encoder_decoder,
    model_kind,
)
from backends.checkpoint.stores.lookup import stored_models
from backends.checkpoint.stores.ollama_manifest import UnsupportedModelError
from backends.checkpoint.stores.stored_model import StoredModel
from backends.checkpoint.tokenizers.load import template_file_in
from backends.loader.check_runnable import check_runnable, has_generative_head
from backends.loader.gather_files import GatheredFiles, gather_files, gather_stored
from backends.protocol import LoadError

# Another program's files, or damaged ones, must not hide the other models.
_UNREADABLE = (LoadError, OSError, LookupError, TypeError, AttributeError, ValueError)


@dataclass(frozen=True)
class CachedModel:
    name: str
    path: Path  # a folder, or a GGUF file
    size: int
    kind: str
    refusal: str | None  # why it would not start
    stored: StoredModel | None = None  # if the store is Ollama's or LM Studio's

    @property
    def store(self) -> str:
        return self.stored.store if self.stored else "Hugging Face"

    @property
    def address(self) -> str:
        """To load it by this fetches nothing, and can give no other model."""
        return self.stored.address if self.stored else str(self.path)


@dataclass(frozen=True)
class _GgufSummary:
    kind: str
    refusal: str | None
    chat_template: str | None = None


def cached_models(
    *, allow_pickle: bool = False, trust_remote_code: bool = False
) -> list[CachedModel]:
    """The hub's come first, then Ollama's, then LM Studio's. No two have the same name."""
    flags = Source("", allow_pickle=allow_pickle, trust_remote_code=trust_remote_code)
    models = _in_hub_cache(flags)
    taken = {form for model in models for form in _forms_of(model.name)}
    for stored in stored_models():
        with suppress(*_UNREADABLE):
            if model := _in_store(stored, flags):
                if _untagged(model.name) in taken:
                    model = replace(model, name=stored.prefixed(model.name))
                taken.add(_untagged(model.name))
                models.append(model)
    return models


def _forms_of(name: str) -> Iterable[str]:
    """A request may leave out the owner."""
    return _untagged(name), _untagged(name.rpartition("/")[2])


def _untagged(name: str) -> str:
    return name.casefold().removesuffix(":latest")


def _in_store(stored: StoredModel, flags: Source) -> CachedModel | None:
    try:
        gathered = gather_stored(replace(flags, model=stored.address, allow_pickle=True), stored)
    except UnsupportedModelError as fault:
        refusal = str(fault)
        return CachedModel(stored.name, stored.path, fault.size, "?", refusal, stored)
    path = gathered.weights[0] if gathered.files.is_one_file else gathered.files.folder
    model = _cached_model(stored.name, path, gathered, flags.allow_pickle)
    if model is None:
        return None
    return replace(model, name=stored.name_as(model.kind), stored=stored)


def _in_hub_cache(flags: Source) -> list[CachedModel]:
    found: dict[str, CachedModel] = {}
    for repository in sorted(Path(constants.HF_HUB_CACHE).glob("models--*")):
        for name, path in _candidates(repository):
            if name in found:
                continue
            # Nothing is unpickled here, and a model that only lacks the flag should be listed.
            source = replace(flags, model=str(path), allow_pickle=True)
            with suppress(*_UNREADABLE):  # as when some of its files are missing
                gathered = gather_files(source, download=False)
                if model := _cached_model(name, path, gathered, flags.allow_pickle):
                    found[name] = model
    return list(found.values())


def _candidates(repository: Path) -> Iterator[tuple[str, Path]]:
    name = repository.name.removeprefix("models--").replace("--", "/")
    with suppress(*_UNREADABLE):
        main = repository / "snapshots" / (repository / "refs/main").read_text().strip()
        for folder in (main, *earlier_snapshots(main)):
            for file in gguf_models(names_in(folder)):
                yield f"{name}:{tag_of(file)}", folder / file
            yield name, folder


def _cached_model(
    name: str, path: Path, gathered: GatheredFiles, allow_pickle: bool
) -> CachedModel | None:
    model = gathered.innermost
    embeds = bool(model.embedding_modules)
    size = sum(file.stat().st_size for file in gathered.all_weights)

    weights = model.weights[0]
    if is_gguf(weights):
        if path.is_dir() and not gathered.base:
            return None  # it is listed under its tag
        if gguf := _read_gguf(weights, weights.stat().st_mtime_ns, embeds):
            refusal = gguf.refusal or _template_refusal(gguf, gathered)
            return CachedModel(name, path, size, gguf.kind, refusal)

    config = model.read_config()
    embedder = model.embedder_kind(config)
    if not (embeds or embedder == RERANK or has_generative_head(config)):
        return None  # such as another program's classifier, or a BERT that was only pre-trained
    kind = model_kind(
        embedder=embedder,
        encoder_decoder=is_encoder_decoder(config),
        chat_template=_chat_template(gathered),
    )
    return CachedModel(name, path, size, kind, _refusal(gathered, allow_pickle))


def _refusal(gathered: GatheredFiles, allow_pickle: bool) -> str | None:
    model = gathered.innermost
    has_pickles = any(file.suffix in PICKLE_SUFFIXES for file in gathered.all_weights)
    if has_pickles and not allow_pickle:
        return "its weights are pickled, which needs --allow-pickle"
    if not has_vocabulary(model.settings_folder):
        return "its tokenizer is not downloaded"
    try:
        check_runnable(gathered, model.read_config())
    except LoadError as fault:
        return str(fault)
    return None


def _template_refusal(gguf: _GgufSummary, gathered: GatheredFiles) -> str | None:
    if not (gathered.stored and gathered.modelfile) or gguf.kind != "chat":
        return None
    from backends.checkpoint.stores.ollama_template import choose_template

    return choose_template(gathered.stored.address, gathered.modelfile, gguf.chat_template).refusal


def _chat_template(gathered: GatheredFiles) -> str | None:
    """Read from the files, since loading the tokenizer takes seconds."""
    folder = gathered.settings_folder
    path = folder / "tokenizer_config.json"
    stated = read_json(path).get("chat_template") if path.exists() else None
    if isinstance(stated, list):
        by_name = {entry["name"]: entry["template"] for entry in stated}
        stated = by_name.get("default")
    own = template_file_in(folder) or stated
    if not own and gathered.base:
        return _chat_template(gathered.base)
    return own


@lru_cache(1024)  # a large vocabulary is slow to read, and a server lists its models often
def _read_gguf(path: Path, modified: int, has_modules: bool) -> _GgufSummary | None:
    """None for a file that says nothing of itself, as candle's."""
    from backends.loader.check_gguf_header import check_gguf_header

    try:
        header = read_header(path)
    except LoadError as fault:
        return _GgufSummary("?", str(fault))
    metadata = header.metadata
    if "general.architecture" not in metadata:
        return None
    kind = model_kind(
        embedder=gguf_embedder_kind(metadata, header.entries)
        or (EMBEDDING if has_modules else None),
        encoder_decoder=is_encoder_decoder({"model_type": metadata["general.architecture"]}),
        chat_template=metadata.get("tokenizer.chat_template"),
    )
    try:
        check_gguf_header(header, needs_tokenizer=True)
    except LoadError as fault:
        return _GgufSummary(kind, str(fault))
    return _GgufSummary(kind, None, metadata.get("tokenizer.chat_template"))
