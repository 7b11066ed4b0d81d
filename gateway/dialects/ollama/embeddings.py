"""POST /api/embed, and the older /api/embeddings, which takes one text."""

from collections.abc import Sequence
from functools import partial
from typing import Annotated

from pydantic import BeforeValidator, Field
from starlette.responses import JSONResponse, Response

from gateway.catalog.model import EmbeddingModel
from gateway.dialects.ollama.decode import OllamaBody
from gateway.dialects.ollama.times import nanoseconds
from gateway.dialects.ollama.warnings import log_warnings
from gateway.dialects.shared.context import Context
from gateway.dialects.shared.schema import Integer, JsonObject, string_as_list
from gateway.dialects.shared.warnings import unknown_names
from gateway.errors import RequestError, listed
from gateway.requests.embedding import Embeddings, is_trained_size, unit_vector
from gateway.requests.embedding_inputs import Truncation, tokenize_texts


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
    embeddings = await _embed(context, model, body.input, truncate=body.truncate)

    def encode() -> JsonObject:
        places = [f"input[{index}]" for index in embeddings.truncated]
        warnings = _truncation_warnings(places, model.context)
        if not is_trained_size(model, dimensions):
            warnings.append(
                f"This model is not known to be trained for {dimensions} dimensions, so these "
                "vectors may rank texts much worse than whole ones."
            )
        reply: JsonObject = {
            "model": body.model or model.name,
            "total_duration": nanoseconds(context.timings.total),
            "load_duration": nanoseconds(context.timings.load),
            "prompt_eval_count": embeddings.prompt_tokens,
        }
        reply |= _warnings_field(context, body, warnings)
        vectors = (unit_vector(vector[:dimensions]).tolist() for vector in embeddings.vectors)
        return reply | {"embeddings": vectors}

    return await context.json_response(encode)


async def embed_one(context: Context) -> Response:
    """As in Ollama, this route leaves a vector at the length that the model gave it."""
    body = await context.body.json(OllamaEmbeddingsBody)
    context.models.keep_loaded_for(body.keep_alive)
    model = await context.models.for_embedding(body.model)
    if not body.prompt:
        return JSONResponse({"embedding": []} | _warnings_field(context, body, []))
    embeddings = await _embed(context, model, [body.prompt], truncate=body.truncate)
    warnings = _truncation_warnings(["prompt"] if embeddings.truncated else [], model.context)
    reply = {"embedding": embeddings.vectors[0].tolist()}
    return JSONResponse(reply | _warnings_field(context, body, warnings))


async def _embed(
    context: Context, model: EmbeddingModel, texts: Sequence[str], *, truncate: bool
) -> Embeddings:
    truncation = Truncation() if truncate else None
    tokenize = partial(
        tokenize_texts,
        model,
        texts,
        model.config.default_prompt,
        truncation,
        context.inference.check_wanted,
    )
    return await context.inference.embed(model, tokenize)


def _truncation_warnings(places: Sequence[str], limit: int) -> list[str]:
    if not places:
        return []
    return [
        f"This model takes {limit} tokens, so only the start is embedded of: "
        f"{listed(places)}. With truncate set to false, such a text is refused."
    ]


def _warnings_field(context: Context, body: OllamaBody, more: Sequence[str]) -> JsonObject:
    warnings = [*context.body.warnings, *unknown_names("fields", body), *more]
    if not warnings:
        return {}
    field: JsonObject = {"warnings": warnings}
    log_warnings(field)
    return field
