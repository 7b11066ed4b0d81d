"""POST /v1/embeddings"""

import base64
from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field
from starlette.concurrency import run_in_threadpool
from starlette.responses import JSONResponse, Response

from gateway.dialects.shared.context import Context
from gateway.dialects.shared.schema import Integer, JsonObject, Schema, string_as_list
from gateway.errors import RequestError
from gateway.requests.embedding import Embeddings


def _as_texts(value: object) -> object:
    if isinstance(value, list) and any(isinstance(item, int | list) for item in value):
        raise ValueError(
            "Token ids are refused, since they are usually another tokenizer's. Send text; "
            "in LangChain, set check_embedding_ctx_length=False"
        )
    return string_as_list(value)


class EmbeddingsBody(Schema):
    input_limit = "max_batch"

    model: str | None = None
    input: Annotated[
        list[Annotated[str, Field(min_length=1)]], Field(min_length=1), BeforeValidator(_as_texts)
    ]
    encoding_format: Literal["float", "base64"] = "float"
    dimensions: Integer | None = None
    user: object = None


async def create_embeddings(context: Context) -> Response:
    body = await context.body.json(EmbeddingsBody)
    model = await context.models.for_embedding(body.model)
    dimensions = model.embedder.dimensions
    if body.dimensions not in (None, dimensions):
        raise RequestError(f"This model gives {dimensions} dimensions.", "dimensions")
    embeddings = await context.inference.embed(model, body.input)
    return await run_in_threadpool(
        _encode, embeddings, model.name, body.encoding_format, context.body.warnings
    )


def _encode(
    embeddings: Embeddings, model_name: str, encoding_format: str, warnings: Sequence[str]
) -> Response:
    data = []
    for index, vector in enumerate(embeddings.vectors):
        encoded: object
        if encoding_format == "base64":
            encoded = base64.b64encode(vector.astype("<f4").tobytes()).decode()
        else:
            encoded = vector.tolist()
        data.append({"object": "embedding", "index": index, "embedding": encoded})
    usage = {"prompt_tokens": embeddings.prompt_tokens, "total_tokens": embeddings.prompt_tokens}
    reply: JsonObject = {"object": "list", "model": model_name, "data": data, "usage": usage}
    if warnings:
        reply["warnings"] = warnings
    return JSONResponse(reply)
