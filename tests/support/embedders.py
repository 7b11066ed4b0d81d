"""An embedder whose vector shows what it was given."""

import numpy as np
from tokenizers.processors import TemplateProcessing

from backends.protocol import ModelInfo
from gateway.catalog.embedding_config import EmbeddingConfig
from gateway.catalog.model import EmbeddingModel
from gateway.vocabulary import Vocabulary
from tests.support.scripted import VOCABULARY, byte_tokenizer


class RecordingEmbedder:
    """A vector counts down from its input's length, so a longer pair scores higher."""

    def __init__(self, dimensions, context, **info):
        self.info = ModelInfo(
            "scripted", "none", "float32", context, VOCABULARY, **{"batch_invariant": True} | info
        )
        self.dimensions = dimensions
        self.inputs = []
        self.gate = None  # a semaphore that each pass must get through

    def embed(self, inputs):
        yield
        if self.gate:
            assert self.gate.acquire(timeout=30)
        self.inputs += inputs
        lengths = np.array([[len(each.ids)] for each in inputs], np.float32)
        return lengths - np.arange(self.dimensions, dtype=np.float32)


def recording_model(kind="embedding", context=32, **config):
    """A token is a byte. A text becomes `(text)`, and a pair `(query|document)`."""
    tokenizer = byte_tokenizer()
    tokenizer.post_processor = TemplateProcessing(
        single="( $A )", pair="( $A | $B:1 ):1", special_tokens=[(c, ord(c)) for c in "(|)"]
    )
    return EmbeddingModel(
        name=f"acme/{kind}",
        embedder=RecordingEmbedder(1 if kind == "rerank" else 4, context),
        vocabulary=Vocabulary(tokenizer, {}, ()),
        context=context,
        kind=kind,
        config=EmbeddingConfig(**config),
    )


def take_texts(model):
    """What the model has read since the last call."""
    texts = [bytes(each.ids).decode() for each in model.embedder.inputs]
    model.embedder.inputs.clear()
    return texts
