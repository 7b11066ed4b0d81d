"""Tokenized texts to vectors, or pairs to scores. There is no reply, so no jobs and no events."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from backends.protocol import EmbedderInput
from gateway.catalog.model import EmbeddingModel
from gateway.engine.engine import Engine
from gateway.errors import RequestError
from gateway.requests.usage import Usage

Vector = NDArray[np.float32]


@dataclass(frozen=True)
class EmbeddingBatch:
    inputs: Sequence[EmbedderInput]
    truncated: Sequence[int]  # the indices of those that were cut


@dataclass(frozen=True)
class Embeddings:
    vectors: Sequence[Vector]
    prompt_tokens: int
    truncated: Sequence[int]


async def embed(
    model: EmbeddingModel, batch: EmbeddingBatch, engine: Engine, usage: Usage
) -> Embeddings:
    progress = list(usage.prompt_progress.values())
    vectors = await engine.embed(model.embedder, batch.inputs, progress, exact=model.exact)
    return Embeddings(vectors, usage.prompt_tokens, batch.truncated)


def is_trained_size(model: EmbeddingModel, dimensions: int) -> bool:
    return dimensions == model.embedder.dimensions or dimensions in model.config.short_dimensions


def check_dimensions(model: EmbeddingModel, dimensions: int) -> None:
    if is_trained_size(model, dimensions):
        return
    full = model.embedder.dimensions
    sizes = model.config.short_dimensions
    problem = f"dimensions is {dimensions}, and this model gives {full} dimensions"
    if sizes and isinstance(sizes, range):
        problem += f", or fewer down to {sizes[0]}."
    elif sizes:
        problem += f", or one of {', '.join(map(str, sizes))}."
    elif 0 < dimensions < full:
        problem += ". If it was trained to give fewer, serve it with --matryoshka."
    else:
        problem += "."
    raise RequestError(problem, "dimensions")


def shortened(model: EmbeddingModel, vector: Vector, dimensions: int) -> Vector:
    if dimensions == len(vector):
        return vector
    if model.config.normalises:
        return unit_vector(vector[:dimensions])
    return vector[:dimensions]


def unit_vector(vector: Vector) -> Vector:
    length = np.linalg.norm(vector)
    return vector / length if length else vector
