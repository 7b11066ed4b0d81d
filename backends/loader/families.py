"""What the loaders of all backends ask about a checkpoint's family."""

from backends.checkpoint import kind
from backends.checkpoint.checkpoint import Checkpoint
from backends.embedding.registry import encoder_of
from backends.models.registry import family_config, find_family
from backends.models.runner import Runner
from backends.ops.protocol import Device, M, R, V, erase_device_types


def build_runner(checkpoint: Checkpoint, device: Device[R, M, V]) -> Runner:
    family = find_family(checkpoint.config)
    assert family
    config = family_config(family, checkpoint.config)
    return Runner(erase_device_types(device), family, config, checkpoint.tensors)


def is_ours(checkpoint: Checkpoint) -> bool:
    """Otherwise it needs the fallback."""
    return bool(
        encoder_of(checkpoint) if checkpoint.is_embedder else find_family(checkpoint.config)
    )


def is_encoder_decoder(checkpoint: Checkpoint) -> bool:
    return kind.is_encoder_decoder(checkpoint.config)


def overflows_float16(checkpoint: Checkpoint) -> bool:
    family = encoder_of(checkpoint) if checkpoint.is_embedder else find_family(checkpoint.config)
    return family.overflows_float16 if family else is_encoder_decoder(checkpoint)


def refuses_float16(checkpoint: Checkpoint) -> bool:
    """A decoder that may overflow still gets float16 if the user asks for it."""
    if checkpoint.is_embedder:
        return overflows_float16(checkpoint)
    return is_encoder_decoder(checkpoint)
