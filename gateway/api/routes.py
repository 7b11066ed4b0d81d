"""Every route, with what the OpenAPI document and the guards need to know of it."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

from starlette.responses import Response

from gateway.api import (
    chat,
    completions,
    embeddings,
    libretranslate,
    messages,
    models,
    operations,
    responses,
    tokens,
)
from gateway.api.body import Schema
from gateway.api.call import Call
from gateway.api.chat_body import ChatBody
from gateway.api.errors import Fault, anthropic_error, error_body, plain_error
from gateway.api.messages_body import CountBody, MessagesBody
from gateway.api.responses_body import ResponsesBody
from gateway.api.translate import TranslateBody


@dataclass(frozen=True)
class Route:
    path: str
    summary: str
    endpoint: Callable[[Call], Awaitable[Response]]
    body: type[Schema] | None = None  # a route with a body is a POST
    key: Literal["header", "header or field", "none"] = "header"
    error_shape: Callable[[Fault], dict[str, Any]] = error_body

    @property
    def method(self) -> str:
        return "POST" if self.body else "GET"


def _libre(path: str, summary: str, endpoint: Any, body: type[Schema] | None = None) -> Route:
    return Route(path, summary, endpoint, body, "header or field", plain_error)


ROUTES = [
    Route("/v1/chat/completions", "Chat", chat.chat_completions, ChatBody),
    Route("/v1/completions", "Completions", completions.completions, completions.CompletionBody),
    Route("/v1/responses", "Responses", responses.create_response, ResponsesBody),
    Route("/v1/responses/{id}", "A stored response", responses.get_response),
    Route(
        "/v1/messages",
        "Anthropic messages",
        messages.create_message,
        MessagesBody,
        error_shape=anthropic_error,
    ),
    Route(
        "/v1/messages/count_tokens",
        "Their size",
        messages.count_tokens,
        CountBody,
        error_shape=anthropic_error,
    ),
    Route("/v1/embeddings", "Embeddings", embeddings.embeddings, embeddings.EmbeddingsBody),
    Route("/v1/models", "The models", models.list_models),
    Route("/v1/models/{name:path}", "One model", models.get_model),
    Route(
        "/completions",
        "Completions, to the end",
        completions.bare_completions,
        completions.BareCompletionBody,
    ),
    Route(
        "/translate",
        "Translate a document",
        libretranslate.translate,
        TranslateBody,
        "header or field",
    ),
    _libre("/detect", "Detect a language", libretranslate.detect, libretranslate.DetectBody),
    _libre("/languages", "The languages", libretranslate.languages),
    Route("/tokenize", "Text to ids", tokens.tokenize, tokens.TokenizeBody),
    Route("/detokenize", "Ids to text", tokens.detokenize, tokens.DetokenizeBody),
    Route("/tokenizer_info", "The tokenizer", tokens.tokenizer_info),
    Route("/health", "Whether the engine runs", operations.health, key="none"),
    Route("/status", "Models, memory and queue", operations.status),
    Route("/metrics", "Prometheus metrics", operations.metrics),
]
# Base URLs are written with and without /v1. The first route that matches wins.
UNVERSIONED = [replace(route, path=route.path[3:]) for route in ROUTES if route.path[:4] == "/v1/"]
