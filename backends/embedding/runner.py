"""The embedder for every family of ours, on every device: from token ids to vectors."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from backends.checkpoint.checkpoint import Checkpoint
from backends.checkpoint.hub.weight_names import is_gguf
from backends.checkpoint.tensors import Tensors
from backends.embedding.family import EncoderFamily
from backends.embedding.head import dimensions_of, load_head
from backends.embedding.inputs import context_length, takes_token_types
from backends.embedding.registry import encoder_of
from backends.models.encoder import run_stages
from backends.models.weights import Weights
from backends.ops.protocol import Device, M, R, Segment, V, erase_device_types
from backends.protocol import EmbedderInput, Encoding, Floats, ModelInfo

log = logging.getLogger(__name__)

# Streams get their steps after each layer, so a pass may hold more rows than a decoder's does.
STEP_TOKENS_FACTOR = 4


class EmbeddingRunner:
    def __init__(self, checkpoint: Checkpoint, device: Device[R, M, V]) -> None:
        family = encoder_of(checkpoint)
        assert family
        self._device = erase_device_types(device)
        weights = Weights(self._device, _without_other_modules(checkpoint, family))
        self._encoder = family.build(family.config, weights)
        weights.refuse_unread()
        self._takes_types = takes_token_types(checkpoint)
        modules = self._encoder.classifier or checkpoint.embedding_modules
        self._head = load_head(checkpoint, modules, self._encoder.width)
        self.dimensions = dimensions_of(self._head, self._encoder.width)
        self.info = ModelInfo(
            backend=device.info.name,
            precision=checkpoint.tensors.precision(),
            dtype=device.info.dtype,
            context_length=context_length(checkpoint, family.config["max_position_embeddings"]),
            vocab_size=family.config["vocab_size"],
            batch_invariant=device.info.batch_invariant,
            step_tokens=STEP_TOKENS_FACTOR * device.info.step_tokens,
        )

    def embed(self, inputs: Sequence[EmbedderInput]) -> Encoding[Floats]:
        if not self._takes_types:
            inputs = [replace(text, type_ids=()) if text.type_ids else text for text in inputs]
        segments = [Segment.of_encoder(len(text.ids)) for text in inputs]
        with self._device.step() as step:
            x = self._encoder.embed(step, inputs)
        x = yield from run_stages(self._device, self._encoder.stages, x, segments)
        with self._device.step() as step:
            rows = step.download(x)

        vectors = np.empty((len(inputs), self.dimensions), np.float32)
        start = 0
        for index, text in enumerate(inputs):
            end = start + len(text.ids)
            vectors[index] = self._head(rows[start:end], text.prompt_length)
            start = end
        return vectors


def _without_other_modules(checkpoint: Checkpoint, family: EncoderFamily) -> Tensors:
    """Another task's head, say, which sentence-transformers leaves out too."""
    tensors = checkpoint.tensors
    if is_gguf(checkpoint.weight_files[-1]):  # its converter has done so
        return tensors
    described = tuple(family.modules)
    if others := sorted(name for name in tensors if not name.startswith(described)):
        message = "%s: tensors that its config has no place for are left out: %d, such as %s"
        log.warning(message, checkpoint.name, len(others), others[0])
    return Tensors({name: tensor for name, tensor in tensors.items() if name not in others})
