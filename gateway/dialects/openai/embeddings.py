"""POST /v1/embeddings"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Annotated, Literal

from pydantic import AliasChoices, BeforeValidator, Field
from starlette.responses import Response

from gateway.catalog.model import EmbeddingModel
from gateway.dialects.shared.context import Context
from gateway.dialects.shared.schema import Integer, JsonObject, Name, refused, string_as_list
from gateway.dialects.shared.truncation_fields import TruncationFields
from gateway.dialects.shared.vectors import as_base64
from gateway.requests.embedding import Embeddings, check_dimensions, shortened
from gateway.requests.embedding_inputs import tokenize_texts
from gateway.requests.embedding_prompts import choose_prompt


def _as_texts(value: object) -> object:
    if isinstance(value, list) and any(isinstance(item, int | list) for item in value):
        raise ValueError(
            "Token ids are refused, since they are usually another tokenizer's. Send text; "
            "in LangChain, set check_embedding_ctx_length=False"
        )
    return string_as_list(value)


def _only_item(value: object) -> object:
    """Jina's `embedding_type` may be a list."""
    if isinstance(value, list) and len(value) == 1:
        return value[0]
    return value


class EmbeddingsBody(TruncationFields):
    input_limit = "max_batch"

    model: str | None = None
    input: Annotated[
        list[Annotated[str, Field(min_length=1)]], Field(min_length=1), BeforeValidator(_as_texts)
    ]
    encoding_format: Annotated[Literal["float", "base64"], BeforeValidator(_only_item)] = Field(
        "float", validation_alias=AliasChoices("encoding_format", "embedding_type")
    )
    dimensions: Integer | None = Field(
        None, validation_alias=AliasChoices("dimensions", "output_dimension")
    )
    prompt_name: Name | None = None  # the more specific, so it wins
    input_type: Name | None = Field(None, validation_alias=AliasChoices("input_type", "task"))
    user: object = None

    output_dtype: Annotated[
        object, refused("Vectors are floats here", unless=["float", "float32"])
    ] = None
    late_chunking: Annotated[object, refused("Each text is read alone", unless=[False])] = None


async def create_embeddings(context: Context) -> Response:
    body = await context.body.json(EmbeddingsBody)
    truncation = body.requested_truncation()
    model = await context.models.for_embedding(body.model)
    if body.dimensions is not None:
        check_dimensions(model, body.dimensions)
    warnings = list(context.body.warnings)
    if body.prompt_name:
        prompt = choose_prompt(model.config, body.prompt_name, "prompt_name")
        if body.input_type not in (None, body.prompt_name):
            warnings.append("input_type is not applied: prompt_name chooses the prompt.")
    else:
        prompt = choose_prompt(model.config, body.input_type or None, "input_type")
    warnings += prompt.warnings

    tokenize = partial(
        tokenize_texts, model, body.input, prompt.text, truncation, context.inference.check_wanted
    )
    embeddings = await context.inference.embed(model, tokenize)
    return await context.json_response(_encode, body, model, embeddings, warnings)


def _encode(
    body: EmbeddingsBody, model: EmbeddingModel, embeddings: Embeddings, warnings: Sequence[str]
) -> JsonObject:
    usage = {"prompt_tokens": embeddings.prompt_tokens, "total_tokens": embeddings.prompt_tokens}
    reply: JsonObject = {"object": "list", "model": model.name, "usage": usage}
    if embeddings.truncated:
        reply["truncated"] = embeddings.truncated
    warnings = [*warnings, *body.truncation_warnings("input", embeddings.truncated, model.context)]
    if warnings:
        reply["warnings"] = warnings
    return reply | {"data": _items(body, model, embeddings)}


def _items(
    body: EmbeddingsBody, model: EmbeddingModel, embeddings: Embeddings
) -> Iterator[JsonObject]:
    for index, whole in enumerate(embeddings.vectors):
        vector = shortened(model, whole, body.dimensions or len(whole))
        encoded = as_base64(vector) if body.encoding_format == "base64" else vector.tolist()
        yield {"object": "embedding", "index": index, "embedding": encoded}
