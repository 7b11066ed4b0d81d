"""The text model inside a multimodal checkpoint."""

import re

from backends.checkpoint.config import Config
from backends.checkpoint.tensors import Tensors

# transformers has saved it under each of these.
_TEXT_PREFIXES = {"language_model.": "", "model.language_model.": "model."}
_OTHER_TOWERS = re.compile(r"(model\.)?(vision_tower|multi_modal_projector)\.")


def text_config(config: Config) -> Config:
    inner = config.get("text_config")
    if not inner:
        return config
    outer = {key: config[key] for key in ("model_type", "tie_word_embeddings") if key in config}
    return {**inner, **outer}


def text_tensors(tensors: Tensors) -> Tensors:
    """Under the names that they would have without the wrapper. The towers are never read."""
    kept = {name: tensor for name, tensor in tensors.items() if not _OTHER_TOWERS.match(name)}
    return Tensors({_text_name(name): tensor for name, tensor in kept.items()})


def _text_name(name: str) -> str:
    for prefix, replacement in _TEXT_PREFIXES.items():
        if name.startswith(prefix):
            return replacement + name.removeprefix(prefix)
    return name
