"""Chooses what runs a checkpoint, and imports only that."""

from dataclasses import dataclass
from typing import Any

from backends.architectures.decoder import Decoder
from backends.architectures.decoder_config import decoder_config, fits_decoder
from backends.checkpoint.checkpoint import Checkpoint
from backends.protocol import Backend, LoadError


@dataclass(frozen=True)
class Hardware:
    threads: int


def load_backend(checkpoint: Checkpoint, hardware: Hardware) -> Backend[Any]:
    if "quantization_config" in checkpoint.config:
        method = checkpoint.config["quantization_config"].get("quant_method", "an unknown method")
        raise LoadError(f"its weights are quantised with {method}, which is not supported")
    if fits_decoder(checkpoint.config):
        from backends.cpu.device import CpuDevice

        config = decoder_config(checkpoint.config)
        return Decoder(CpuDevice(hardware.threads), config, checkpoint.tensors)

    from backends.torch.library import LibraryModel

    return LibraryModel(checkpoint, hardware.threads)
