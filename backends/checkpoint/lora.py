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
    "fan_in_fan_out",
    "layer_replication",
    "alora_invocation_tokens",
    "target_parameters",
    "trainable_token_indices",
    "lora_bias",
)
# We honour the first. The others bear only on how the adapter was begun or trained.
PLAIN_SETTINGS = (
    "use_rslora",
    "astra_config",
    "corda_config",
    "eva_config",
    "loftq_config",
    "lora_ga_config",
    "megatron_config",
    "runtime_config",
)
# With PiSSA, OLoRA and the like, PEFT also changes the base's weights as it loads the adapter.
STARTS_THAT_KEEP_THE_BASE = ("gaussian", "eva", "orthogonal", "mica", "nora")
_FACTOR = re.compile(r"\.lora_([AB]\.weight|embedding_[AB])$")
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
    _refuse_variants(config)
    # PEFT amends an embedding and its tied head each by itself.
    ties = {HEAD: base[EMBEDDING]} if EMBEDDING in base and HEAD not in base else {}
    untied = Tensors({**base, **ties})
    amended = {}
    for stored, tensor in adapter.items():
        name = name_in_base(stored.replace(".base_layer.", "."))
        if name and not _FACTOR.search(stored):
            untied.take(name, *tensor.shape)  # it was saved whole, and must fit the base
            amended[name] = tensor
    restored = Tensors({**untied, **amended})
    for module, left, right in _factors(adapter):
        if name := name_in_base(f"{module}.weight"):
            weight = restored.take(name, left.shape[0], right.shape[1])
            amended[name] = _merged(weight, left, right, _scale(config, module, right.shape[0]))
    parts_from_head = EMBEDDING in amended and not config.get("ensure_weight_tying")
    return Tensors({**(untied if parts_from_head else base), **amended})


def _refuse_variants(config: Mapping[str, Any]) -> None:
    if config.get("peft_type") != "LORA":
        raise LoadError(f"it is a {config.get('peft_type')} adapter; only LoRA can be merged")
    variants = [key for key, value in config.items() if value and _is_variant(key)]
    start = config.get("init_lora_weights")
    if isinstance(start, str) and start.lower() not in STARTS_THAT_KEEP_THE_BASE:
        variants.append(f"init_lora_weights={start}")
    if variants:
        raise LoadError(f"adapters with {variants[0]} cannot be merged; serve a merged checkpoint")


def _is_variant(key: str) -> bool:
    """PEFT gains variants with each release, and names their settings in two ways."""
    is_named_as_one = key.startswith("use_") or key.endswith("_config")
    return key in UNSUPPORTED or (is_named_as_one and key not in PLAIN_SETTINGS)


def _factors(adapter: Tensors) -> Iterator[tuple[str, Tensor, Tensor]]:
    """Each module, and two matrices whose product is the change to its weight."""
    for module in dict.fromkeys(_FACTOR.sub("", name) for name in adapter if _FACTOR.search(name)):
        is_embedding = f"{module}.lora_embedding_A" in adapter
        pattern = "{}.lora_embedding_{}" if is_embedding else "{}.lora_{}.weight"
        down, up = (adapter.get(pattern.format(module, letter)) for letter in "AB")
        if not (down and up and down.shape[:-1] == up.shape[1:] and len(up.shape) == 2):
            raise LoadError(f"the adapter of {module} is not a pair of matrices of one rank")
        yield (module, _transposed(down), _transposed(up)) if is_embedding else (module, up, down)


def _transposed(matrix: Tensor) -> Tensor:
    return Tensor(matrix.shape[::-1], "float32", lambda: iter([matrix.floats().T]))


def _scale(config: Mapping[str, Any], module: str, rank: int) -> float:
    patterns = config.get("alpha_pattern") or {}
    own = (alpha for key, alpha in patterns.items() if re.fullmatch(rf"(.*\.)?({key})", module))
    alpha = next(own, config["lora_alpha"])
    return float(alpha / (rank**0.5 if config.get("use_rslora") else rank))


def _merged(weight: Tensor, left: Tensor, right: Tensor, scale: float) -> Tensor:
    """In float32, because 16 bits would round much of a small change away."""

    def chunks() -> Iterator[Chunk]:
        rows = left.floats() * scale
        columns = right.floats()
        done = 0
        for chunk in weight.chunks():
            yield as_floats(chunk) + rows[done : done + len(chunk)] @ columns
            done += len(chunk)

    return Tensor(weight.shape, "float32", chunks)
