"""/v1/embeddings"""

import base64
from functools import partial
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field
from starlette.responses import JSONResponse, Response

from gateway.api.body import Integer, Schema, listed
from gateway.api.call import Call
from gateway.api.limits import refuse_far_too_long
from gateway.catalog.model import EmbeddingModel
from gateway.errors import RequestError


def _as_texts(value: Any) -> Any:
    if isinstance(value, list) and any(isinstance(item, int | list) for item in value):
        raise ValueError(
            "Token ids are refused, since they are usually another tokenizer's. Send text; "
            "in LangChain, set check_embedding_ctx_length=False"
        )
    return listed(value)


class EmbeddingsBody(Schema):
    input_limit = "max_batch"

    model: str | None = None
    input: Annotated[
        list[Annotated[str, Field(min_length=1)]], Field(min_length=1), BeforeValidator(_as_texts)
    ]
    encoding_format: Literal["float", "base64"] = "float"
    dimensions: Integer | None = None
    user: Any = None


async def embeddings(call: Call) -> Response:
    body = await call.body(EmbeddingsBody)
    model = await call.embedding_model(body.model)
    if body.dimensions not in (None, model.embedder.dimensions):
        raise RequestError(
            f"This model gives {model.embedder.dimensions} dimensions.", "dimensions"
        )
    inputs = await call.prepare(lambda: [_ids(model, text, i) for i, text in enumerate(body.input)])

    async def one_by_one() -> list[Any]:
        """A vector then has no neighbour to depend on, and streams get their steps in between."""
        return [
            await call.engine.between_steps(partial(model.embedder.embed, ids)) for ids in inputs
        ]

    def answer(vectors: list[Any]) -> Response:
        as_text = body.encoding_format == "base64"
        encoded = [
            base64.b64encode(v.astype("<f4").tobytes()).decode() if as_text else v.tolist()
            for v in vectors
        ]
        data = [{"object": "embedding", "index": i, "embedding": v} for i, v in enumerate(encoded)]
        usage = dict.fromkeys(("prompt_tokens", "total_tokens"), sum(map(len, inputs)))
        return JSONResponse({"object": "list", "model": model.name, "data": data, "usage": usage})

    return await call.prepare(partial(answer, await call.while_connected(one_by_one())))


def _ids(model: EmbeddingModel, text: str, index: int) -> list[int]:
    refuse_far_too_long(model.vocabulary, model.context, text, "input")
    ids = model.vocabulary.encode(
        model.vocabulary.protect(model.embedder.prepared(text)), framed=True
    )
    if len(ids) > model.context:
        raise RequestError(
            f"input[{index}] has {len(ids)} tokens, and this model takes {model.context}.",
            "input",
            code="context_length_exceeded",
        )
    return ids
