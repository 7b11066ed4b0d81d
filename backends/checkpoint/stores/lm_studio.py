"""The names of LM Studio's models, which lie in folders PUBLISHER/REPOSITORY.

LM Studio calls a name a key. It does not publish how it makes one, so this follows its examples.
"""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from backends.checkpoint.hub.folder import CONFIG, read_json
from backends.checkpoint.hub.mmproj_names import mmproj_files_of, precision_of
from backends.checkpoint.hub.weight_names import DEFAULT_TAGS, gguf_models, without_split_copies
from backends.checkpoint.stores.folders import (
    is_file,
    lm_studio_downloads,
    lm_studio_homes,
    paths_below,
)
from backends.checkpoint.stores.stored_model import PREFIXES, StoredModel
from backends.protocol import LoadError

_EMBEDDING = "text-embedding-"
_FORMAT = re.compile(r"[-_.](gguf|(?P<precision>\d+bit|bf16|fp16))$")


@dataclass(frozen=True)
class _Variant:
    """One GGUF model, or one MLX folder."""

    path: Path
    repository: Path
    precision: str
    catalog_keys: Sequence[str]  # such as qwen/qwen3-8b, if it came from LM Studio's catalog

    @property
    def full_name(self) -> str:
        return self.path.relative_to(self.repository.parents[1]).as_posix()

    @property
    def short_key(self) -> str:
        return _FORMAT.sub("", self.repository.name.lower())

    @property
    def long_key(self) -> str:
        return f"{self.repository.parent.name.lower()}/{self.short_key}"


def lm_studio_models() -> list[StoredModel]:
    """Of those that share a key, the one that the key alone means comes first."""
    found: dict[str, _Variant] = {}
    for home in lm_studio_homes():
        catalog = _catalog_keys(home)
        for repository in paths_below(lm_studio_downloads(home), depth=2):
            for variant in _variants(repository, catalog):
                found.setdefault(variant.full_name.casefold(), variant)
    variants = sorted(found.values(), key=_rank)

    keys = [_key(variant, variants) for variant in variants]
    key_counts = Counter(keys)
    names = [
        _name(variant, key, has_siblings=key_counts[key] > 1)
        for variant, key in zip(variants, keys, strict=True)
    ]
    name_counts = Counter(names)
    return [
        _stored_model(variant, name if name_counts[name] == 1 else None)
        for variant, name in zip(variants, names, strict=True)
    ]


def lm_studio_mmproj(model: StoredModel) -> Path | None:
    """A repository's files were made together, so their names need not agree."""
    own_name = model.full_name.split("/", 2)[-1]
    repository = model.path.parents[own_name.count("/")]
    fits = mmproj_files_of(own_name, _file_names(repository), is_repository=True)
    return repository / fits[0] if fits else None


def _variants(repository: Path, catalog: Mapping[str, Sequence[str]]) -> Iterator[_Variant]:
    keys = catalog.get(f"{repository.parent.name}/{repository.name}".casefold(), ())
    names = _file_names(repository)
    for name in without_split_copies(gguf_models(names)):
        yield _Variant(repository / name, repository, precision_of(name), keys)
    if CONFIG in names and any(name.endswith(".safetensors") for name in names):
        ending = _FORMAT.search(repository.name.lower())
        precision = ending["precision"] if ending else None
        yield _Variant(repository, repository, precision or "", keys)


def _file_names(repository: Path) -> set[str]:
    """The parts of a large model often have a folder of their own."""
    paths = [*paths_below(repository, depth=1), *paths_below(repository, depth=2)]
    return {path.relative_to(repository).as_posix() for path in paths if is_file(path)}


def _catalog_keys(home: Path) -> dict[str, list[str]]:
    """By the repository that holds the weights."""
    keys: dict[str, list[str]] = {}
    for folder in paths_below(home / "hub/models", depth=2):
        key = f"{folder.parent.name}/{folder.name}".lower()
        with suppress(LoadError, LookupError, TypeError, AttributeError):
            for dependency in read_json(folder / "manifest.json")["dependencies"]:
                if dependency["purpose"] != "baseModel":
                    continue
                for source in dependency.get("sources", ()):
                    repository = f"{source['user']}/{source['repo']}"
                    keys.setdefault(repository.casefold(), []).append(key)
    return keys


def _rank(variant: _Variant) -> int:
    tag = variant.precision.upper()
    return DEFAULT_TAGS.index(tag) if tag in DEFAULT_TAGS else len(DEFAULT_TAGS)


def _key(variant: _Variant, variants: Sequence[_Variant]) -> str:
    if variant.catalog_keys:
        return variant.catalog_keys[0]
    short_key = variant.short_key
    publishers = {other.repository.parent for other in variants if other.short_key == short_key}
    return short_key if len(publishers) == 1 else variant.long_key


def _name(variant: _Variant, key: str, *, has_siblings: bool) -> str | None:
    """With a slash and no precision, a key could be taken for a hub id."""
    if not (has_siblings or "/" in key):
        return key
    return f"{key}@{variant.precision}" if variant.precision else None


def _stored_model(variant: _Variant, name: str | None) -> StoredModel:
    """`name` is None if its key does not tell it from the others."""
    publisher = variant.repository.parent.name
    repository = variant.repository.name
    keys = [*variant.catalog_keys, variant.long_key, variant.short_key]
    keys += [_EMBEDDING + variant.short_key, repository, f"{publisher}/{repository}"]
    if variant.precision:
        keys += [f"{key}@{variant.precision}" for key in keys]
    return StoredModel(
        store="LM Studio",
        name=name or PREFIXES["LM Studio"] + variant.full_name,
        full_name=variant.full_name,
        other_names=keys,
        path=variant.path,
        embedding_name=_EMBEDDING + name if name and "/" not in name else "",
    )
