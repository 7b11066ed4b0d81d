"""What all of llama.cpp's mmproj files have in common, as transformers would name it."""

import re
from collections.abc import Mapping
from typing import Any

from backends.checkpoint.config import Config
from backends.checkpoint.tensors import Tensors

_SIZES = {
    "hidden_size": "embedding_length",
    "intermediate_size": "feed_forward_length",
    "num_hidden_layers": "block_count",
    "num_attention_heads": "attention.head_count",
    "image_size": "image_size",
    "patch_size": "patch_size",
    "layer_norm_eps": "attention.layer_norm_epsilon",
}
_AUDIO = ("a.", "mm.a.")


def projector_type(metadata: Config) -> str | None:
    """A file that also hears has a type for each of its towers."""
    return metadata.get("clip.vision.projector_type") or metadata.get("clip.projector_type")


def vision_config(metadata: Config) -> dict[str, Any]:
    keys = {name: f"clip.vision.{key}" for name, key in _SIZES.items()}
    return {name: metadata[key] for name, key in keys.items() if key in metadata}


def preprocessing(metadata: Config) -> dict[str, Any]:
    names = ("image_mean", "image_std")
    return {name: [float(value) for value in metadata[f"clip.vision.{name}"]] for name in names}


def renamed(
    tensors: Tensors, top_names: Mapping[str, str], layers: str, layer_names: Mapping[str, str]
) -> Tensors:
    """`v.blk.3.ln1.bias` becomes `{layers}.3.{layer_names["ln1"]}.bias`.

    A table has modules, or else a tensor's whole name. An audio tower is left out, and any other
    unknown tensor keeps its name, so that it is refused as unread.
    """
    result = {}
    for name, tensor in tensors.items():
        if layer := re.fullmatch(r"v\.blk\.(\d+)\.(.+)", name):
            result[f"{layers}.{layer[1]}.{_renamed(layer[2], layer_names)}"] = tensor
        elif not name.startswith(_AUDIO):
            result[_renamed(name, top_names)] = tensor
    return Tensors(result)


def _renamed(name: str, names: Mapping[str, str]) -> str:
    if name in names:
        return names[name]
    module, _, suffix = name.rpartition(".")
    return f"{names[module]}.{suffix}" if module in names else name
