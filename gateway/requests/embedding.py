"""Texts to vectors. An embedding is one pass with no reply, so it needs no jobs and no events."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from gateway.catalog.model import EmbeddingModel
from gateway.engine.engine import Engine
from gateway.errors import ContextOverflowError
from gateway.requests.prompt_checks import refuse_far_too_long


@dataclass(frozen=True)
class Embeddings:
    vectors: Sequence[NDArray[np.float32]]
    prompt_tokens: int


def tokenize_inputs(model: EmbeddingModel, texts: Sequence[str]) -> list[list[int]]:
    vocabulary = model.vocabulary
    inputs = []
    for index, text in enumerate(texts):
        refuse_far_too_long(model, text, "input")
        ids = vocabulary.encode(
            vocabulary.escape_special_tokens(model.embedder.preprocess(text)),
            add_special_tokens=True,
        )
        if len(ids) > model.context:
            raise ContextOverflowError(
                f"input[{index}] has {len(ids)} tokens, and this model takes {model.context}.",
                "input",
                tokens=len(ids),
                limit=model.context,
            )
        inputs.append(ids)
    return inputs


async def embed(model: EmbeddingModel, inputs: Sequence[list[int]], engine: Engine) -> Embeddings:
    """One input a pass: no vector depends on a neighbour, and streams get steps in between."""
    vectors = [await engine.between_steps(partial(model.embedder.embed, ids)) for ids in inputs]
    return Embeddings(vectors, prompt_tokens=sum(map(len, inputs)))
