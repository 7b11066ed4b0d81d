"""Chooses what runs a checkpoint, and imports only that."""

from dataclasses import dataclass
from typing import Any

from backends.architectures.decoder import Decoder
from backends.architectures.decoder_config import decoder_config, fits_decoder
from backends.architectures.ops import Device
from backends.architectures.t5 import T5
from backends.architectures.t5_config import fits_t5, t5_config
from backends.checkpoint.checkpoint import Checkpoint
from backends.protocol import Backend, LoadError


@dataclass(frozen=True)
class Hardware:
    threads: int


def load_backend(checkpoint: Checkpoint, hardware: Hardware) -> Backend[Any]:
    if "quantization_config" in checkpoint.config:
        method = checkpoint.config["quantization_config"].get("quant_method", "an unknown method")
        raise LoadError(f"its weights are quantised with {method}, which is not supported")
    config, tensors = checkpoint.config, checkpoint.tensors
    if fits_t5(config):
        return T5(_device(hardware, half_cache=False), t5_config(config), tensors)
    if fits_decoder(config):
        # Beside the rounding of the weights, that of a 16-bit cache is lost.
        device = _device(hardware, half_cache=tensors.quantised)
        return Decoder(device, decoder_config(config), tensors)

    if tensors.quantised or checkpoint.weight_files[0].suffix != ".safetensors":
        family = config.get("model_type")
        raise LoadError(
            f"{family} models run through transformers, from unquantised safetensors only"
        )
    from backends.torch.library import LibraryModel

    return LibraryModel(checkpoint, hardware.threads)


def _device(hardware: Hardware, *, half_cache: bool) -> Device:
    from backends.cpu.device import CpuDevice

    return CpuDevice(hardware.threads, half_cache=half_cache)
