"""Texts to vectors. An embedding is one pass with no reply, so it needs no jobs and no events."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from gateway.catalog.model import EmbeddingModel
from gateway.engine.engine import Engine
from gateway.errors import ContextOverflowError, RequestError
from gateway.requests.prompt_checks import (
    QUICK_TO_TOKENIZE,
    TOKENS_ADDED_BY_A_CUT,
    refuse_far_too_long,
)
from gateway.requests.usage import Usage


@dataclass(frozen=True)
class EmbeddingInput:
    ids: Sequence[int]
    is_truncated: bool = False


@dataclass(frozen=True)
class Embeddings:
    vectors: Sequence[NDArray[np.float32]]
    prompt_tokens: int
    truncated: Sequence[int]  # the indices of the texts of which only the start was read


def tokenize_inputs(
    model: EmbeddingModel, texts: Sequence[str], *, truncate: bool
) -> list[EmbeddingInput]:
    inputs = []
    for index, text in enumerate(texts):
        if truncate:
            ids = _tokenize_start(model, text)
        else:
            refuse_far_too_long(model, text, "input")
            ids = _tokenize(model, text)
        if not ids:
            raise RequestError(f"input[{index}] has no text to embed.", "input")
        if len(ids) <= model.context:
            inputs.append(EmbeddingInput(ids))
        elif truncate:
            closing = model.vocabulary.closing_ids  # such as [SEP], which the model needs
            kept = ids[: model.context - len(closing)]
            inputs.append(EmbeddingInput([*kept, *closing], is_truncated=True))
        else:
            raise ContextOverflowError(
                f"input[{index}] has {len(ids)} tokens, and this model takes {model.context}.",
                "input",
                tokens=len(ids),
                limit=model.context,
            )
    return inputs


async def embed(
    model: EmbeddingModel, inputs: Sequence[EmbeddingInput], engine: Engine, usage: Usage
) -> Embeddings:
    """One input a pass: no vector depends on a neighbour, and streams get steps in between."""
    vectors = []
    for each, progress in zip(inputs, usage.prompt_progress.values(), strict=True):
        progress.has_begun = True
        vectors.append(await engine.between_steps(partial(model.embedder.embed, each.ids)))
        progress.note_pass(0, len(each.ids))
    truncated = [index for index, each in enumerate(inputs) if each.is_truncated]
    return Embeddings(vectors, usage.prompt_tokens, truncated)


def _tokenize(model: EmbeddingModel, text: str) -> list[int]:
    protected = model.vocabulary.escape_special_tokens(model.embedder.preprocess(text))
    return model.vocabulary.encode(protected, add_special_tokens=True)


def _tokenize_start(model: EmbeddingModel, text: str) -> list[int]:
    """All of a text, or enough of a long one to overfill the context."""
    size = QUICK_TO_TOKENIZE
    while True:
        ids = _tokenize(model, text[:size])
        if size >= len(text) or len(ids) > model.context + TOKENS_ADDED_BY_A_CUT:
            return ids
        size *= 2
