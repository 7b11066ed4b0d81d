"""The names of Ollama's models. Each has a file, manifests/HOST/NAMESPACE/MODEL/TAG."""

import re
from pathlib import Path

from backends.checkpoint.stores.folders import is_file, ollama_folders, paths_below
from backends.checkpoint.stores.stored_model import StoredModel

LATEST = "latest"
NAME_PART = r"\w[\w.-]{0,79}"
_MANIFEST = re.compile(rf"\w[\w.:-]*(/{NAME_PART}){{3}}", re.ASCII)
_LIBRARY = "library"


def ollama_models() -> list[StoredModel]:
    """No manifest is read, so any of them may be damaged."""
    found: dict[str, StoredModel] = {}
    for folder in ollama_folders():
        for manifest in paths_below(folder / "manifests", depth=4):
            if _MANIFEST.fullmatch("/".join(manifest.parts[-4:])) and is_file(manifest):
                model = _stored_model(manifest)
                found.setdefault(model.full_name.casefold(), model)
    return list(found.values())


def _stored_model(manifest: Path) -> StoredModel:
    host, namespace, model, tag = manifest.parts[-4:]
    untagged = [f"{host}/{namespace}/{model}"]
    if _is_default_host(host):
        untagged.append(f"{namespace}/{model}")
        if namespace.casefold() == _LIBRARY:
            untagged.append(model)

    names = [f"{name}:{tag}" for name in untagged]
    shortest = names[-1]
    if tag.casefold() == LATEST:
        names += untagged
    return StoredModel("Ollama", shortest, shortest, names, manifest)


def _is_default_host(host: str) -> bool:
    return host.casefold().split(".")[:2] == ["registry", "ollama"]
