"""Refuses a model that is not ours and that no library here would load, without loading it."""

import re
from importlib.util import find_spec
from pathlib import Path

from backends.checkpoint.config import Config
from backends.checkpoint.hub.weight_names import has_standard_name
from backends.checkpoint.kind import is_encoder_decoder
from backends.checkpoint.quantisation.packings import refuse_packed
from backends.checkpoint.remote_code import check_code
from backends.fallback.model import refuse_stateful
from backends.fallback.model_types import transformers_model_types
from backends.fallback.requirements import check_weights, needs_own_code
from backends.loader.gather_files import GatheredFiles
from backends.models.registry import find_family
from backends.protocol import LoadError

_GENERATIVE_HEAD = re.compile("ForCausalLM|LMHead|ForConditionalGeneration|MTModel")


def check_fallback(gathered: GatheredFiles, config: Config) -> None:
    embeds = bool(gathered.innermost.embedding_modules)
    if not embeds:
        _check_head(config)
        if find_family(config):
            return
        refuse_stateful(config)
    quantize = bool(gathered.source.quantize)
    is_standard = has_standard_name(gathered.weights[0]) and not quantize
    check_weights(config, is_standard=is_standard, quantize=quantize)
    if not embeds and _mlx_lm_knows(config):
        return

    refuse_packed(config)
    types = transformers_model_types()
    if needs_own_code(config, types["any"], trusted=gathered.source.trust_remote_code):
        check_code(gathered.files, config)
    elif not embeds:
        generators = types["encoder_decoder" if is_encoder_decoder(config) else "decoder"]
        if config["model_type"] not in generators:
            raise LoadError(
                f"transformers has no text generator of the type {config['model_type']}"
            )


def _check_head(config: Config) -> None:
    architectures = config.get("architectures")
    if not architectures or is_encoder_decoder(config) or "auto_map" in config:
        return
    if not any(map(_GENERATIVE_HEAD.search, architectures)):
        raise LoadError(
            f"it is a {architectures[0]}, which generates no text, and has no modules.json to "
            "make it an embedding model"
        )


def _mlx_lm_knows(config: Config) -> bool:
    """It has a module for each model type."""
    package = find_spec("mlx_lm")
    if package is None or package.origin is None or is_encoder_decoder(config):
        return False
    modules = Path(package.origin).parent.glob("models/*.py")
    return config.get("model_type") in {module.stem for module in modules}
