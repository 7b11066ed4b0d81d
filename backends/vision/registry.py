"""The vision towers that we run ourselves, and which of them a checkpoint has."""

import re

from backends.checkpoint.config import Config
from backends.checkpoint.tensors import Tensors
from backends.vision import gemma3, qwen, smolvlm
from backends.vision.family import VisionFamily

FAMILIES = (
    gemma3.FAMILY,
    qwen.FAMILY,
    smolvlm.FAMILY,
)


def find_vision_family(config: Config) -> VisionFamily | None:
    model_type = config.get("model_type")
    return next((family for family in FAMILIES if model_type in family.model_types), None)


def tower_tensors(family: VisionFamily, stored: Tensors) -> Tensors:
    """Those of a whole model's tensors that the family reads, under its names for them."""
    return Tensors({name: t for key, t in stored.items() if (name := tower_name(family, key))})


def tower_name(family: VisionFamily, stored: str) -> str | None:
    """None for a tensor of the text model, and for one that is renamed to nothing."""
    name = stored.removeprefix("model.")
    if not name.startswith(tuple(family.modules)):
        return None
    for pattern, replacement in family.renames.items():
        name = re.sub(pattern, replacement, name)
    return name or None
