"""POST /api/embed, and the older /api/embeddings, which takes one text."""

from collections.abc import Sequence
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import BeforeValidator, Field
from starlette.concurrency import run_in_threadpool
from starlette.responses import JSONResponse, Response

from gateway.dialects.ollama.decode import OllamaBody, unknown_names
from gateway.dialects.ollama.times import nanoseconds
from gateway.dialects.ollama.warnings import log_warnings
from gateway.dialects.shared.content import listed
from gateway.dialects.shared.context import Context
from gateway.dialects.shared.schema import Integer, JsonObject, string_as_list
from gateway.errors import RequestError


def _as_texts(value: object) -> object:
    """An empty string asks only for the model to be loaded."""
    return [] if value == "" else string_as_list(value)


class OllamaEmbedBody(OllamaBody):
    input_limit = "max_batch"

    input: Annotated[list[str], BeforeValidator(_as_texts)] = []
    truncate: bool = True
    dimensions: Integer = Field(0, ge=0)  # 0 for all
    options: JsonObject = {}  # none of them changes a vector


class OllamaEmbeddingsBody(OllamaBody):
    prompt: str = ""
    truncate: bool = False
    options: JsonObject = {}


async def embed(context: Context) -> Response:
    body = await context.body.json(OllamaEmbedBody)
    context.models.keep_loaded_for(body.keep_alive)
    model = await context.models.for_embedding(body.model)
    dimensions = body.dimensions or model.embedder.dimensions
    if dimensions > model.embedder.dimensions:
        problem = f"dimensions: this model gives {model.embedder.dimensions} at most."
        raise RequestError(problem, "dimensions")
    embeddings = await context.inference.embed(model, body.input, truncate=body.truncate)

    def encode() -> Response:
        vectors = [_unit_vector(vector[:dimensions]).tolist() for vector in embeddings.vectors]
        places = [f"input[{index}]" for index in embeddings.truncated]
        reply = {
            "model": body.model or model.name,
            "embeddings": vectors,
            "total_duration": nanoseconds(context.timings.total),
            "load_duration": nanoseconds(context.timings.load),
            "prompt_eval_count": embeddings.prompt_tokens,
        }
        return JSONResponse(reply | _warnings_field(context, body, places, model.context))

    return await run_in_threadpool(encode)


async def embed_one(context: Context) -> Response:
    """As in Ollama, this route leaves a vector at the length that the model gave it."""
    body = await context.body.json(OllamaEmbeddingsBody)
    context.models.keep_loaded_for(body.keep_alive)
    model = await context.models.for_embedding(body.model)
    if not body.prompt:
        return JSONResponse({"embedding": []} | _warnings_field(context, body, [], model.context))
    embeddings = await context.inference.embed(model, [body.prompt], truncate=body.truncate)
    places = ["prompt"] if embeddings.truncated else []
    reply = {"embedding": embeddings.vectors[0].tolist()}
    return JSONResponse(reply | _warnings_field(context, body, places, model.context))


def _unit_vector(vector: NDArray[np.float32]) -> NDArray[np.float32]:
    length = np.linalg.norm(vector)
    return vector / length if length else vector


def _warnings_field(
    context: Context, body: OllamaBody, truncated: Sequence[str], limit: int
) -> JsonObject:
    warnings = [*context.body.warnings, *unknown_names("fields", body)]
    if truncated:
        warnings.append(
            f"This model takes {limit} tokens, so only the start is embedded of: "
            f"{listed(truncated)}. With truncate set to false, such a text is refused."
        )
    if not warnings:
        return {}
    field: JsonObject = {"warnings": warnings}
    log_warnings(field)
    return field
