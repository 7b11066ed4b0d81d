"""POST /v1/rerank, and its other paths."""

import secrets
from collections.abc import Sequence
from functools import partial

from starlette.responses import Response

from gateway.catalog.model import EmbeddingModel
from gateway.dialects.rerank.decode import RerankBody
from gateway.dialects.shared.context import Context
from gateway.dialects.shared.schema import JsonObject
from gateway.dialects.shared.warnings import unknown_names
from gateway.errors import RequestError
from gateway.requests.embedding import Embeddings
from gateway.requests.embedding_inputs import tokenize_pairs


async def rerank(context: Context) -> Response:
    body = await context.body.json(RerankBody)
    query = body.query.text
    if not query.strip():
        raise RequestError("query has no text.", "query")
    # Every pair holds the query, so a small body could ask for a vast number of tokens.
    repeated = len(query) * len(body.documents)
    context.body.check_limit("max_body_size", repeated, "query, once for each document,")
    # Cohere's clients have no `truncate`, so this is how they consent to a cut.
    truncation = body.requested_truncation(by_default=body.max_tokens_per_doc is not None)

    model = await context.models.for_reranking(body.model)
    documents = [document.text for document in body.documents]
    tokenize = partial(
        tokenize_pairs,
        model,
        query,
        documents,
        truncation,
        body.max_tokens_per_doc,
        context.inference.check_wanted,
    )
    scored = await context.inference.embed(model, tokenize)
    return await context.json_response(_encode, body, model, scored, context.body.warnings)


def _encode(
    body: RerankBody, model: EmbeddingModel, scored: Embeddings, body_warnings: Sequence[str]
) -> JsonObject:
    tokens = scored.prompt_tokens
    meta: JsonObject = {"tokens": {"input_tokens": tokens}}  # where Cohere's clients look
    reply: JsonObject = {
        "id": f"rerank-{secrets.token_hex(12)}",
        "object": "list",
        "model": model.name,
        "results": _results(body, [float(vector[0]) for vector in scored.vectors]),
        "usage": {"prompt_tokens": tokens, "total_tokens": tokens},
        "meta": meta,
    }
    if scored.truncated:
        reply["truncated"] = scored.truncated
    warnings = [
        *body_warnings,
        *unknown_names("fields", body),
        *body.truncation_warnings("documents", scored.truncated, model.context),
    ]
    if warnings:
        reply["warnings"] = warnings
        meta["warnings"] = warnings
    return reply


def _results(body: RerankBody, scores: Sequence[float]) -> list[JsonObject]:
    """The best first. Equal scores keep the order of the request."""
    ranking = sorted(range(len(scores)), key=scores.__getitem__, reverse=True)
    results = []
    for index in ranking[: body.top_n or None]:
        result: JsonObject = {"index": index, "relevance_score": scores[index]}
        if body.return_documents:
            result["document"] = body.documents[index].model_dump(exclude_unset=True)
        results.append(result)
    return results
