"""What a checkpoint must have for a library to load it. No library is imported to tell."""

from collections.abc import Container
from pathlib import Path

from backends.checkpoint.config import Config
from backends.checkpoint.kind import is_encoder_decoder
from backends.checkpoint.quantisation.packings import packing_method
from backends.protocol import LoadError

# mlx-lm takes no notice of any other quant_method.
MLX_LM_PACKINGS = (
    "mlx",
    "awq",
    "gptq",
    "fp8",
    "mxfp4",
    "mxfp8",
    "bitnet",
    "modelopt",
    "compressed-tensors",
)


def mlx_lm_reads(config: Config, weights: Path) -> bool:
    """Whether it takes files of this form. It may still lack the family."""
    if weights.suffix != ".safetensors" or is_encoder_decoder(config):
        return False
    return packing_method(config) in (None, *MLX_LM_PACKINGS)


def needs_own_code(config: Config, known_types: Container[str], *, trusted: bool) -> bool:
    """Raises if it needs code that it does not have, or that may not run."""
    family = config.get("model_type", "")
    if family in known_types:
        return False
    has_code = "auto_map" in config
    if not (has_code and trusted):
        remedy = "; its own code needs --trust-remote-code" if has_code else ""
        raise LoadError(f"transformers does not know the model type {family!r}{remedy}")
    return True


def check_weights(config: Config, *, is_standard: bool, quantize: bool) -> None:
    if not is_standard:
        family = config.get("model_type")
        remedy = "; leave out --quantize" if quantize else ""
        limit = f"transformers runs {family}, from unquantised model*.safetensors only"
        raise LoadError(limit + remedy)
