"""Reads one of Ollama's manifests, and the small blobs that it names."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from backends.checkpoint.hub.folder import read_any_json, read_json
from backends.checkpoint.stores.modelfile import Modelfile, with_parameters
from backends.protocol import LoadError

_DIGEST = re.compile("sha256[:-]([0-9a-fA-F]{64})")
_MEDIA_TYPE = "application/vnd.ollama.image."
_USED = ("model", "projector", "template", "prompt", "system", "params", "messages", "license")
_ROLES = ("system", "user", "assistant")
_COUNT = re.compile(r"(\d+(?:\.\d+)?)([KMBT])")  # such as 25.8B
_UNITS = {"K": 1e3, "M": 1e6, "B": 1e9, "T": 1e12}
_REPAIR = "pull or create it again with Ollama"

Layers = Mapping[str, Sequence[Path]]  # the blobs of each kind


class UnsupportedModelError(LoadError):
    """The model is whole, but not one that we can serve."""

    def __init__(self, message: str, size: int) -> None:
        super().__init__(message)
        self.size = size


@dataclass(frozen=True)
class Manifest:
    weights: Path
    projector: Path | None
    modelfile: Modelfile


def read_manifest(path: Path) -> Manifest:
    try:
        return _read(path)
    except OSError as fault:
        raise LoadError(f"cannot read {fault.filename}: {fault.strerror}") from fault
    except (LookupError, TypeError, AttributeError, ValueError, RecursionError) as fault:
        raise LoadError(f"its manifest in Ollama's store is damaged; {_REPAIR}") from fault


def _read(path: Path) -> Manifest:
    blobs = path.parents[4] / "blobs"
    manifest = read_json(path)
    config = read_json(_blob(blobs, manifest["config"]))
    if config.get("remote_host") or config.get("remote_model"):
        raise LoadError("it runs in Ollama's cloud, and its weights are not on this machine")

    layers: dict[str, list[Path]] = defaultdict(list)
    for layer in manifest["layers"]:
        kind = layer["mediaType"].removeprefix(_MEDIA_TYPE)
        layers[kind].append(_blob(blobs, layer))
    if refusal := _refusal(layers):
        raise UnsupportedModelError(refusal, sum(layer["size"] for layer in manifest["layers"]))

    projector = layers["projector"][0] if "projector" in layers else None
    weights = layers["model"][0]
    return Manifest(weights, projector, _modelfile(layers, config))


def _blob(blobs: Path, layer: Mapping[str, Any]) -> Path:
    digest = _DIGEST.fullmatch(layer["digest"])
    if not digest:  # it could name any file
        raise ValueError("not a SHA-256 digest")
    path = blobs / f"sha256-{digest[1]}"
    if not path.is_file() or path.stat().st_size != layer["size"]:
        raise LoadError(f"Ollama holds only a part of it; {_REPAIR}")
    return path


def _refusal(layers: Layers) -> str | None:
    if "adapter" in layers:
        return (
            "its Modelfile has an ADAPTER, which cannot be applied here, and without it this "
            "would be another model. Serve the adapter's PEFT folder, or merge it into the weights"
        )
    if "tensor" in layers:
        return (
            "Ollama keeps it as separate tensors for its MLX engine, which cannot be read here. "
            "Pull a GGUF tag of it, or name its repository on huggingface.co"
        )
    if len(layers.get("model", ())) > 1:
        return "its manifest has several GGUF models; name its repository on huggingface.co"
    return None


def _modelfile(layers: Layers, config: Mapping[str, Any]) -> Modelfile:
    def texts(kind: str) -> list[str]:
        return [path.read_bytes().decode(errors="replace") for path in layers.get(kind, ())]

    # Of several layers of one kind, Ollama takes the last.
    templates = ["", *texts("prompt"), *texts("template")]
    systems = ["", *texts("system")]
    unused = [f"{kind} layer" for kind in layers if kind not in _USED]
    if len(layers.get("projector", ())) > 1:
        unused.append("further projectors")
    modelfile = Modelfile(
        template=templates[-1],
        renderer=str(config.get("renderer") or ""),
        family=str(config.get("model_family") or ""),
        parameter_count=_parameter_count(str(config.get("model_type"))),
        system=systems[-1],
        messages=_messages(layers["messages"][-1]) if "messages" in layers else (),
        license="\n".join(texts("license")),
        unused=unused,
    )
    parameters: dict[str, Any] = {}
    for path in layers.get("params", ()):
        parameters |= read_json(path)
    return with_parameters(modelfile, parameters)


def _parameter_count(stated: str) -> float:
    count = _COUNT.fullmatch(stated)
    return float(count[1]) * _UNITS[count[2]] if count else 0


def _messages(path: Path) -> list[tuple[str, str]]:
    messages = [(message["role"], message["content"]) for message in read_any_json(path)]
    if not all(role in _ROLES and isinstance(content, str) for role, content in messages):
        raise ValueError("not a Modelfile's messages")
    return messages
