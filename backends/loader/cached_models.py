"""The models in the Hugging Face cache that would start from their path, with no network."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from huggingface_hub import constants

from backends.checkpoint.checkpoint import Source
from backends.checkpoint.gguf.header import read_header
from backends.checkpoint.hub.folder import has_vocabulary, names_in, read_json
from backends.checkpoint.hub.snapshot import earlier_snapshots
from backends.checkpoint.hub.weight_names import gguf_models, tag_of
from backends.checkpoint.kind import model_kind
from backends.checkpoint.tokenizers.load import template_file_in
from backends.loader.check_fallback import check_fallback
from backends.loader.gather_files import GatheredFiles, gather_files
from backends.protocol import LoadError

# Another program's files, or damaged ones, must not hide the other models.
_UNUSABLE = (LoadError, OSError, LookupError, TypeError, AttributeError, ValueError)
_PERMISSIONS = (
    (),
    ("allow_pickle",),
    ("trust_remote_code",),
    ("allow_pickle", "trust_remote_code"),
)


@dataclass(frozen=True)
class CachedModel:
    name: str
    path: Path  # a folder, or a GGUF file
    size: int
    kind: str
    needs: tuple[str, ...] = ()  # the settings without which it is refused


@dataclass(frozen=True)
class _GgufSummary:
    architecture: str | None = None  # candle's files state none
    template: str | None = None
    refusal: str | None = None


def cached_models() -> list[CachedModel]:
    found: dict[str, CachedModel] = {}
    for repository in sorted(Path(constants.HF_HUB_CACHE).glob("models--*")):
        for name, path in _candidates(repository):
            if name not in found and (model := _cached_model(name, path)):
                found[name] = model
    return list(found.values())


def _candidates(repository: Path) -> Iterator[tuple[str, Path]]:
    name = repository.name.removeprefix("models--").replace("--", "/")
    with suppress(*_UNUSABLE):
        main = repository / "snapshots" / (repository / "refs/main").read_text().strip()
        for folder in (main, *earlier_snapshots(main)):
            for file in gguf_models(names_in(folder)):
                yield f"{name}:{tag_of(file)}", folder / file
            yield name, folder


def _cached_model(name: str, path: Path) -> CachedModel | None:
    for needs in _PERMISSIONS:
        source = Source(
            str(path),
            allow_pickle="allow_pickle" in needs,
            trust_remote_code="trust_remote_code" in needs,
        )
        with suppress(*_UNUSABLE):
            gathered = gather_files(source, download=False)
            if path.is_dir() and gathered.weights[0].suffix == ".gguf":
                return None  # it is listed under its tag
            size = sum(file.stat().st_size for file in gathered.all_weights)
            return CachedModel(name, path, size, _checked_kind(gathered), needs)
    return None


def _checked_kind(gathered: GatheredFiles) -> str:
    """Raises if the model would not start."""
    model = gathered.innermost
    weights = model.weights[0]
    if weights.suffix == ".gguf":
        gguf = _read_gguf(weights, weights.stat().st_mtime_ns)
        if gguf.refusal or model.embedding_modules:
            raise LoadError(gguf.refusal or "an embedding model cannot be a GGUF file")
        if gguf.architecture:
            return model_kind({"model_type": gguf.architecture}, gguf.template, embeds=False)

    config = model.read_config()
    if not has_vocabulary(model.settings_folder):
        raise LoadError("it has no tokenizer")
    check_fallback(gathered, config)
    template = template_file_in(gathered.files.folder) or _template_in(model.settings_folder)
    return model_kind(config, template, embeds=bool(model.embedding_modules))


def _template_in(folder: Path) -> str | None:
    path = folder / "tokenizer_config.json"
    stated = read_json(path).get("chat_template") if path.exists() else None
    return template_file_in(folder) or (stated if isinstance(stated, str) else None)


@lru_cache(1024)  # a large vocabulary is slow to read, and a server lists its models often
def _read_gguf(path: Path, modified: int) -> _GgufSummary:
    from backends.loader.check_gguf_header import check_gguf_header

    try:
        header = read_header(path)
        check_gguf_header(header, needs_tokenizer=True)
    except LoadError as fault:
        return _GgufSummary(refusal=str(fault))
    metadata = header.metadata
    return _GgufSummary(
        metadata.get("general.architecture"), metadata.get("tokenizer.chat_template")
    )
