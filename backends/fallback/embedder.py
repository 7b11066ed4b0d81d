"""Every other embedding model and cross-encoder, through transformers' own model."""

import inspect
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import transformers

from backends.checkpoint.checkpoint import Checkpoint
from backends.checkpoint.embedding_modules import FIRST_ROW, has_pooling
from backends.checkpoint.kind import RERANK, is_encoder_decoder
from backends.embedding.head import dimensions_of, load_head
from backends.embedding.inputs import context_length, takes_token_types
from backends.fallback.transformers_model import load_pretrained
from backends.protocol import EmbedderInput, Encoding, Floats, ModelInfo
from backends.torch.faults import on_device


class TransformersEmbedder:
    def __init__(self, checkpoint: Checkpoint, device: str, dtype: str) -> None:
        modules = checkpoint.embedding_modules
        self._classifies = checkpoint.kind == RERANK and not has_pooling(modules)
        loader: Any = transformers.AutoModel
        if self._classifies:
            loader = transformers.AutoModelForSequenceClassification
            modules = [FIRST_ROW]  # its logits are one row
        elif is_encoder_decoder(checkpoint.config):  # such as sentence-t5, which has no decoder
            loader = transformers.AutoModelForTextEncoding
        self._model = load_pretrained(checkpoint, device, dtype, loader)

        config = self._model.config.get_text_config()
        parameters = inspect.signature(self._model.forward).parameters
        has_types = "token_type_ids" in parameters and hasattr(config, "type_vocab_size")
        self._takes_types = has_types and takes_token_types(checkpoint)
        width = self._rows(EmbedderInput([0])).shape[1]
        self._head = load_head(checkpoint, modules, width)
        self.dimensions = dimensions_of(self._head, width)
        positions = getattr(config, "max_position_embeddings", None)
        self.info = ModelInfo(
            backend=f"transformers ({device})",
            precision=checkpoint.tensors.precision(),
            dtype=dtype,
            context_length=context_length(checkpoint, positions),
            vocab_size=config.vocab_size,
            batch_invariant=False,
            supports_batching=False,
        )

    def embed(self, inputs: Sequence[EmbedderInput]) -> Encoding[Floats]:
        vectors = np.empty((len(inputs), self.dimensions), np.float32)
        for index, text in enumerate(inputs):
            if index:
                yield
            vectors[index] = self._head(self._rows(text), text.prompt_length)
        return vectors

    @on_device()
    def _rows(self, text: EmbedderInput) -> Floats:
        device = self._model.device
        arguments = {"input_ids": torch.tensor([text.ids], device=device)}
        if self._takes_types and len(text.type_ids):
            arguments["token_type_ids"] = torch.tensor([text.type_ids], device=device)
        output = self._model(**arguments)
        states = output.logits if self._classifies else output.last_hidden_state[0]
        rows: Floats = states.float().cpu().numpy()
        return rows
