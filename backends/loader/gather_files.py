"""Gathers every file that a model needs. Nothing that comes after this uses the network."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from backends.checkpoint.checkpoint import Source
from backends.checkpoint.config import Config
from backends.checkpoint.embedding_modules import (
    EmbeddingModule,
    embedding_modules,
    sentence_config,
)
from backends.checkpoint.gguf.header import Header
from backends.checkpoint.hub.cache import NotDownloadedError, earlier_snapshots
from backends.checkpoint.hub.files import ModelFiles
from backends.checkpoint.hub.folder import (
    ADAPTER_CONFIG,
    CONFIG,
    EMBEDDING_MODULES,
    SMALL_FILES,
    TOKENIZER_SOURCES,
    VOCABULARY_FILES,
    has_vocabulary,
    read_json,
)
from backends.checkpoint.hub.weight_names import is_gguf
from backends.checkpoint.kind import embedder_kind
from backends.checkpoint.lora import ADAPTER_WEIGHTS
from backends.checkpoint.remote_code import fetch_code
from backends.checkpoint.stores.advice import refuse_if_no_hub_id, with_advice
from backends.checkpoint.stores.lm_studio import lm_studio_mmproj
from backends.checkpoint.stores.lookup import find_stored, is_path
from backends.checkpoint.stores.modelfile import Modelfile
from backends.checkpoint.stores.ollama_manifest import read_manifest
from backends.checkpoint.stores.stored_model import StoredModel
from backends.loader.find_mmproj import NO_MMPROJ, find_mmproj
from backends.protocol import LoadError


@dataclass(frozen=True)
class GatheredFiles:
    source: Source
    files: ModelFiles
    weights: list[Path]
    config_file: Path | None = None  # None if the folder's, or a GGUF file's own, is to be used
    tokenizer_file: Path | None = None  # likewise
    embedding_modules: Sequence[EmbeddingModule] = ()
    modules_folder: Path | None = None  # that of an adapter, if the modules are the adapter's
    base: "GatheredFiles | None" = None  # of an adapter
    is_earlier_commit: bool = False
    mmproj: Path | None = None
    mmproj_refusal: str | None = None  # why it has none, though there is one to be had
    stored: StoredModel | None = None  # if Ollama or LM Studio holds it
    modelfile: Modelfile | None = None  # if Ollama does

    @property
    def settings_folder(self) -> Path:
        """Where config.json and the tokenizer lie: at the top, or else beside the weights."""
        if not self.config_file and not (self.files.folder / CONFIG).exists():
            beside_weights = self.weights[0].parent
            if (beside_weights / CONFIG).exists():
                return beside_weights
        return self.files.folder

    @property
    def innermost(self) -> "GatheredFiles":
        """The model itself, or an adapter's base."""
        return self.base.innermost if self.base else self

    @property
    def all_weights(self) -> list[Path]:
        of_modules = [each.weight_file for each in self.embedding_modules if each.weight_file]
        of_base = self.base.all_weights if self.base else []
        return [*self.weights, *of_modules, *of_base]

    def with_modules(self, modules: Sequence[EmbeddingModule], folder: Path) -> "GatheredFiles":
        if self.base:
            return replace(self, base=self.base.with_modules(modules, folder))
        return replace(self, embedding_modules=modules, modules_folder=folder)

    def read_sentence_config(self) -> Config:
        return sentence_config(self.modules_folder or self.files.folder)

    def embedder_kind(self, config: Config) -> str | None:
        return embedder_kind(config, self.embedding_modules, self.read_sentence_config())

    def read_config(self) -> Config:
        """For weights that carry no config of their own."""
        path = self.config_file or self.settings_folder / CONFIG
        if not path.exists():
            raise LoadError(f"there is no config.json in {path.parent}; give --config-file")
        config = read_json(path)
        return {"model_type": "t5", **config} if "d_kv" in config else config  # old ones omit it


def gather_files(source: Source, *, download: bool, adapters: Sequence[Path] = ()) -> GatheredFiles:
    """`adapters` has the folders of the adapters that led to this model as their base."""
    if adapters or source.revision is not None or is_path(source.model):
        files = ModelFiles(source.model, source.revision, download=download)
    elif stored := find_stored(source.model, may_ask_hub=download):
        return gather_stored(source, stored)
    else:
        files = _files_on_hub(source.model, download)
    try:
        return _gather(source, files, download, adapters)
    except NotDownloadedError:
        if files.on_hub and source.revision is None:
            for folder in earlier_snapshots(files.folder):
                with suppress(LoadError):
                    earlier = ModelFiles(source.model, folder.name, download=False)
                    gathered = _gather(source, earlier, False, adapters)
                    return replace(gathered, is_earlier_commit=True)
        raise


def gather_stored(source: Source, stored: StoredModel) -> GatheredFiles:
    """The store says which files belong together, so nothing is taken for lying beside them."""
    path = stored.path
    mmproj = None
    modelfile = None
    if stored.store == "Ollama":
        manifest = read_manifest(stored.path)
        path = manifest.weights
        mmproj = manifest.projector
        modelfile = manifest.modelfile
    elif is_gguf(path):
        mmproj = lm_studio_mmproj(stored)

    files = ModelFiles(str(path), download=False)
    files.name = stored.name
    gathered = _gather(replace(source, mmproj=source.mmproj or NO_MMPROJ), files, False, ())
    if not source.mmproj:
        gathered = replace(gathered, mmproj=mmproj)
    return replace(gathered, source=source, stored=stored, modelfile=modelfile)


def _files_on_hub(name: str, download: bool) -> ModelFiles:
    """The hub is the last place to look, so a failure says what else the user may have meant."""
    refuse_if_no_hub_id(name)
    try:
        return ModelFiles(name, download=download)
    except LoadError as fault:
        raise with_advice(fault, name) from fault


def _gather(
    source: Source, files: ModelFiles, download: bool, adapters: Sequence[Path]
) -> GatheredFiles:
    files.fetch_any([ADAPTER_CONFIG, EMBEDDING_MODULES])  # without them it would be another model
    if (files.folder / ADAPTER_CONFIG).exists() and not files.is_one_file:
        return _gather_adapter(source, files, download, adapters)

    # Small files come first, so that a refusal does not wait for the weights.
    modules = embedding_modules(files, allow_pickle=source.allow_pickle)
    config_file = files.find(source.config_file) if source.config_file else None
    tokenizer_file = files.find(source.tokenizer_file) if source.tokenizer_file else None
    check = partial(_check_gguf_header, needs_tokenizer=not tokenizer_file)
    weights = files.weights(source.weight_file, allow_pickle=source.allow_pickle, check_gguf=check)
    gathered = GatheredFiles(source, files, weights, config_file, tokenizer_file, modules)

    _fetch_settings(gathered)
    if source.trust_remote_code and download and not is_gguf(weights[0]):
        fetch_code(files, gathered.read_config())
    return _with_mmproj(gathered)


def _with_mmproj(gathered: GatheredFiles) -> GatheredFiles:
    """A file that the user names must be there. Without any other, the model serves text."""
    named = gathered.source.mmproj
    weights = gathered.weights[0]
    if named == NO_MMPROJ:
        return gathered
    if not is_gguf(weights):
        if named:
            raise LoadError(
                f"--mmproj is for GGUF weights, and {weights.name} is not; leave it out"
            )
        return gathered
    if named:
        return replace(gathered, mmproj=gathered.files.find(named))
    try:
        return replace(gathered, mmproj=find_mmproj(gathered.files, weights))
    except LoadError as fault:
        return replace(gathered, mmproj_refusal=str(fault))


def _gather_adapter(
    source: Source, files: ModelFiles, download: bool, adapters: Sequence[Path]
) -> GatheredFiles:
    if files.folder in adapters:
        raise LoadError(f"{files.name} is an adapter whose base is itself")
    config = read_json(files.folder / ADAPTER_CONFIG)
    base_name = config.get("base_model_name_or_path")
    if not base_name:
        raise LoadError(f"its {ADAPTER_CONFIG} has no base_model_name_or_path")
    weights = files.fetch(ADAPTER_WEIGHTS)

    base_source = replace(source, model=base_name, revision=config.get("revision"), quantize=None)
    try:
        base = gather_files(base_source, download=download, adapters=[*adapters, files.folder])
    except LoadError as fault:
        raise type(fault)(f"its base, {base_name}: {fault}") from fault
    if modules := embedding_modules(files, allow_pickle=source.allow_pickle):
        base = base.with_modules(modules, files.folder)
    return GatheredFiles(source, files, [weights], base=base)


def _fetch_settings(gathered: GatheredFiles) -> None:
    """The snapshot has tried for those at its top. Some lie deeper, and some cannot be spared."""
    files = gathered.files
    if not (gathered.config_file or CONFIG in files.names()):
        _fetch_beside(gathered.weights[0], files)
    if gathered.tokenizer_file:
        _fetch_beside(gathered.tokenizer_file, files)

    if is_gguf(gathered.weights[0]):
        return  # as a rule it carries its own
    if not gathered.config_file:
        files.fetch_any([CONFIG])
    if not gathered.tokenizer_file:
        _fetch_vocabulary(gathered.settings_folder, files)


def _fetch_vocabulary(folder: Path, files: ModelFiles) -> None:
    has_all_sources = has_vocabulary(folder) and not files.lacking(TOKENIZER_SOURCES)
    if not (has_all_sources or (folder / "tokenizer.json").exists()):
        files.fetch_any(VOCABULARY_FILES)


def _fetch_beside(path: Path, files: ModelFiles) -> None:
    if path.parent != files.folder and path.is_relative_to(files.folder):
        subfolder = path.parent.relative_to(files.folder).as_posix()
        with suppress(NotDownloadedError):  # what cannot be spared is missed when it is read
            files.fetch_any(f"{subfolder}/{name}" for name in sorted(SMALL_FILES))


def _check_gguf_header(header: Header, *, needs_tokenizer: bool) -> None:
    from backends.loader.check_gguf_header import check_gguf_header

    check_gguf_header(header, needs_tokenizer=needs_tokenizer)
