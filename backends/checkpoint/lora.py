"""Merges a PEFT adapter into its base's tensors, as they are read."""

import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from backends.checkpoint.safetensors_file import open_safetensors
from backends.checkpoint.tensors import Chunk, Tensor, Tensors, as_floats
from backends.protocol import LoadError

ADAPTER_WEIGHTS = "adapter_model.safetensors"
UNSUPPORTED = (
    "use_dora",
    "fan_in_fan_out",
    "layer_replication",
    "alora_invocation_tokens",
    "target_parameters",
)
EMBEDDING = "model.embed_tokens.weight"
HEAD = "lm_head.weight"


def open_adapter(path: Path) -> Tensors:
    """Its tensors, under the names of the modules that they amend."""
    stored = open_safetensors([path])
    return Tensors({name.removeprefix("base_model.model."): t for name, t in stored.items()})


def merge_adapter(
    base: Tensors,
    adapter: Tensors,
    config: Mapping[str, Any],
    name_in_base: Callable[[str], str | None],
) -> Tensors:
    """`name_in_base` gives None for a tensor that is not used, such as a vision tower's."""
    if config.get("peft_type") != "LORA":
        raise LoadError(f"it is a {config.get('peft_type')} adapter; only LoRA can be merged")
    if used := [option for option in UNSUPPORTED if config.get(option)]:
        raise LoadError(f"adapters with {used[0]} cannot be merged; serve a merged checkpoint")
    # PEFT amends an embedding and its tied head each by itself.
    ties = {HEAD: base[EMBEDDING]} if EMBEDDING in base and HEAD not in base else {}
    untied = Tensors({**base, **ties})
    amended = {}
    for stored, tensor in adapter.items():
        name = name_in_base(stored.replace(".lora_A.weight", ".weight"))
        if name is None or stored.endswith(".lora_B.weight"):
            continue
        if stored.endswith(".lora_A.weight"):
            module = stored.removesuffix(".lora_A.weight")
            rank, inputs = tensor.shape
            up = adapter[f"{module}.lora_B.weight"]
            weight = untied.take(name, up.shape[0], inputs)
            amended[name] = _merged(weight, up, tensor, _scale(config, module, rank))
        else:
            untied.take(name, *tensor.shape)  # it was trained whole, and must fit the base
            amended[name] = tensor
    parts_from_head = EMBEDDING in amended and not config.get("ensure_weight_tying")
    return Tensors({**(untied if parts_from_head else base), **amended})


def _scale(config: Mapping[str, Any], module: str, rank: int) -> float:
    patterns = config.get("alpha_pattern") or {}
    own = (alpha for key, alpha in patterns.items() if re.fullmatch(rf"(.*\.)?({key})", module))
    alpha = next(own, config["lora_alpha"])
    return float(alpha / (rank**0.5 if config.get("use_rslora") else rank))


def _merged(weight: Tensor, up: Tensor, down: Tensor, scale: float) -> Tensor:
    """In float32, because 16 bits would round much of a small change away."""

    def chunks() -> Iterator[Chunk]:
        left = up.floats() * scale
        right = down.floats()
        done = 0
        for chunk in weight.chunks():
            yield as_floats(chunk) + left[done : done + len(chunk)] @ right
            done += len(chunk)

    return Tensor(weight.shape, "float32", chunks)
