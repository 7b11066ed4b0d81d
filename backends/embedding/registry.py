"""Which embedders we run ourselves."""

from collections.abc import Sequence

from backends.checkpoint.checkpoint import Checkpoint
from backends.checkpoint.config import Config
from backends.checkpoint.embedding_modules import EmbeddingModule, has_pooling
from backends.checkpoint.kind import has_one_label
from backends.checkpoint.quantisation.packings import unsupported_packing
from backends.checkpoint.tensors import Tensors
from backends.embedding import bert, decoder
from backends.embedding.family import EncoderFamily


def find_encoder(config: Config, modules: Sequence[EmbeddingModule]) -> EncoderFamily | None:
    """For an embedder's checkpoint. None if it must go to the fallback."""
    if unsupported_packing(config):
        return None
    classifies = has_one_label(config) and not has_pooling(modules)
    return bert.find(config, classifies=classifies) or decoder.find(config, classifies=classifies)


def encoder_of(checkpoint: Checkpoint) -> EncoderFamily | None:
    return find_encoder(checkpoint.config, checkpoint.embedding_modules)


def encoder_tensors(family: EncoderFamily, tensors: Tensors) -> Tensors:
    """Under the names that the family reads, without the spare ones."""
    named = {family.tensor_name(stored): tensor for stored, tensor in tensors.items()}
    return Tensors({name: tensor for name, tensor in named.items() if name})
