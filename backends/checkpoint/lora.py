"""Merges a PEFT adapter into its base's tensors, as they are read."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from backends.checkpoint.tensors import Chunk, Tensor, Tensors, as_floats
from backends.protocol import LoadError

ADAPTER_CONFIG, ADAPTER_WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
UNSUPPORTED = ("use_dora", "fan_in_fan_out", "layer_replication", "alora_invocation_tokens")


def merge_adapter(base: Tensors, adapter: Tensors, config: Mapping[str, Any]) -> Tensors:
    if config.get("peft_type") != "LORA":
        raise LoadError(f"it is a {config.get('peft_type')} adapter; only LoRA can be merged")
    if used := [option for option in UNSUPPORTED if config.get(option)]:
        raise LoadError(f"adapters with {used[0]} cannot be merged")
    merged = dict(base)
    for stored, tensor in adapter.items():
        name = stored.removeprefix("base_model.model.")
        if name.endswith(".lora_A.weight"):
            module, (rank, inputs) = name.removesuffix(".lora_A.weight"), tensor.shape
            up = adapter[stored.replace("lora_A", "lora_B")]
            weight = base.take(f"{module}.weight", up.shape[0], inputs)
            merged[f"{module}.weight"] = _merged(weight, up, tensor, _scale(config, module, rank))
        elif not name.endswith(".lora_B.weight"):
            merged[name] = replace(
                tensor, shape=base.take(name, *tensor.shape).shape
            )  # trained whole
    return Tensors(merged)


def _scale(config: Mapping[str, Any], module: str, rank: int) -> float:
    patterns = config.get("alpha_pattern") or {}
    own = (alpha for key, alpha in patterns.items() if re.fullmatch(rf"(.*\.)?({key})", module))
    return float(
        next(own, config["lora_alpha"]) / (rank**0.5 if config.get("use_rslora") else rank)
    )


def _merged(weight: Tensor, up: Tensor, down: Tensor, scale: float) -> Tensor:
    """In float32, because 16 bits would round much of a small change away."""

    def chunks() -> Iterator[Chunk]:
        left, right, done = up.floats() * scale, down.floats(), 0
        for chunk in weight.chunks():
            yield as_floats(chunk) + left[done : done + len(chunk)] @ right
            done += len(chunk)

    return Tensor(weight.shape, "float32", chunks)
