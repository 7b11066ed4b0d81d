"""The packings of quantised safetensors checkpoints, and which of them a config names."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from backends.checkpoint.config import Config
from backends.checkpoint.quantisation.awq import decode_awq, unsupported_awq
from backends.checkpoint.quantisation.compressed_tensors import (
    decode_compressed,
    unsupported_compressed,
)
from backends.checkpoint.quantisation.fp8 import decode_fp8, unsupported_fp8, unsupported_modelopt
from backends.checkpoint.quantisation.gptq import decode_gptq, unsupported_gptq
from backends.checkpoint.quantisation.mlx_community import decode_mlx, unsupported_mlx
from backends.checkpoint.quantisation.mxfp4 import decode_mxfp4
from backends.checkpoint.quantisation.parts import Settings
from backends.checkpoint.tensors import Tensor, Tensors
from backends.protocol import LoadError

# mlx-lm writes the first, and may leave the second as its source model had it.
_CONFIG_KEYS = ("quantization", "quantization_config")
DECODED_FROM = "decoded_from"  # the key that keeps the settings in a decoded config


@dataclass(frozen=True)
class Packing:
    decode: Callable[[dict[str, Tensor], Settings], None]  # puts each matrix in its parts' place
    unsupported: Callable[[Settings], str | None] = lambda _: None  # names a variant that we lack


PACKINGS: Mapping[str, Packing] = {
    "awq": Packing(decode_awq, unsupported_awq),
    "compressed-tensors": Packing(decode_compressed, unsupported_compressed),
    "fp8": Packing(decode_fp8, unsupported_fp8),
    "gptq": Packing(decode_gptq, unsupported_gptq),
    "mlx": Packing(decode_mlx, unsupported_mlx),
    "modelopt": Packing(decode_fp8, unsupported_modelopt),
    "mxfp4": Packing(decode_mxfp4),
}


def decode_packing(tensors: Tensors, config: Config) -> tuple[Tensors, Config]:
    """Each matrix as one tensor, and a config that names no packing. It reads no weights.

    Both come back as they are if the packing is not one of ours, since a library may know it.
    """
    method = packing_method(config)
    if method is None or unsupported_packing(config):
        return tensors, config
    settings = _settings(config)
    decoded = dict(tensors)
    PACKINGS[method].decode(decoded, settings)
    plain = {key: value for key, value in config.items() if key not in _CONFIG_KEYS}
    # The settings decide the weights, so they stay a part of the checkpoint's identity.
    return Tensors(decoded), {**plain, DECODED_FROM: settings}


def packing_method(config: Config) -> str | None:
    settings = _settings(config)
    if not settings:
        return None
    if "quant_method" in settings:
        return str(settings["quant_method"]).lower()
    return "mlx" if "group_size" in settings or "mode" in settings else "an unnamed method"


def unsupported_packing(config: Config) -> str | None:
    """The name of the config's packing, if we cannot decode it."""
    method = packing_method(config)
    if method is None or method not in PACKINGS:
        return method
    return PACKINGS[method].unsupported(_settings(config))


def refuse_packed(config: Config) -> None:
    """For a checkpoint on its way to our kernels or to transformers, which take no packing."""
    method = packing_method(config)
    if method is None:
        return
    if unsupported := unsupported_packing(config):
        raise LoadError(
            f"its weights are quantised with {unsupported}, which is not supported. Use the "
            "model's unquantised weights, or one of these forms if its family is one of ours: "
            "GGUF, AWQ, GPTQ, FP8, MXFP4"
        )
    raise LoadError(
        f"its weights are quantised with {method}, but this {config.get('model_type')} model runs "
        "through transformers, which needs them unquantised. Use its unquantised weights"
    )


def _settings(config: Config) -> Settings:
    settings: object = next((config[key] for key in _CONFIG_KEYS if config.get(key)), {})
    if not isinstance(settings, dict):
        raise LoadError(f"the config's quantization is {settings!r}, and not a table of settings")
    return settings
