"""Every route of the API."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from gateway.dialects.anthropic import endpoints as anthropic
from gateway.dialects.anthropic.decode import CountBody, MessagesBody
from gateway.dialects.anthropic.encode import anthropic_error
from gateway.dialects.libretranslate import endpoints as libretranslate
from gateway.dialects.libretranslate.decode import LibreBody, is_libretranslate_body
from gateway.dialects.libretranslate.encode import libretranslate_error
from gateway.dialects.native import tokenizer
from gateway.dialects.native.translate import TranslateBody, translate
from gateway.dialects.openai.completions.decode import BareCompletionBody
from gateway.dialects.openai.completions.endpoints import bare_completions
from gateway.dialects.openai.embeddings import EmbeddingsBody, create_embeddings
from gateway.dialects.openai.models import get_model
from gateway.dialects.rerank.decode import RerankBody
from gateway.dialects.rerank.endpoints import rerank
from gateway.http.first_routes import FIRST_ROUTES
from gateway.http.libretranslate_routes import libretranslate_routes
from gateway.http.ollama_routes import ollama_routes
from gateway.http.openapi import openapi_route
from gateway.http.page_routes import markdown_route
from gateway.http.responses_routes import responses_routes
from gateway.http.route import Route, SecondDialect
from gateway.settings import Limits


def all_routes(limits: Limits) -> list[Route]:
    documented = _documented_routes(limits)
    # The first route that matches wins, so /completions keeps its own endpoint.
    return [*documented, *_without_version(documented), openapi_route(documented), markdown_route()]


def _documented_routes(limits: Limits) -> list[Route]:
    anthropic_route = partial(Route, encode_error=anthropic_error)
    return [
        *FIRST_ROUTES,
        *responses_routes(limits),
        anthropic_route(
            "/v1/messages", "Anthropic messages", anthropic.create_message, MessagesBody
        ),
        anthropic_route(
            "/v1/messages/count_tokens", "Their size", anthropic.count_tokens, CountBody
        ),
        *ollama_routes(),
        Route("/v1/embeddings", "Embeddings", create_embeddings, EmbeddingsBody),
        Route("/v1/rerank", "Rank documents for a query", rerank, RerankBody),
        Route("/v2/rerank", "The same, for Cohere's clients", rerank, RerankBody),
        Route("/v1/reranking", "The same, for llama-server's clients", rerank, RerankBody),
        Route("/v1/models/{name:path}", "One model", get_model),
        Route("/completions", "Completions, to the end", bare_completions, BareCompletionBody),
        Route(
            "/translate",
            "Translate a document",
            translate,
            TranslateBody,
            api_key="header or field",
            reads_query=True,
            second_dialect=SecondDialect(
                is_libretranslate_body,
                libretranslate.translate,
                LibreBody,
                libretranslate_error,
                "q",
            ),
        ),
        *libretranslate_routes(limits),
        Route("/tokenize", "Text to ids", tokenizer.tokenize, tokenizer.TokenizeBody),
        Route("/detokenize", "Ids to text", tokenizer.detokenize, tokenizer.DetokenizeBody),
        Route("/tokenizer_info", "The tokenizer", tokenizer.tokenizer_info),
    ]


def _without_version(routes: Sequence[Route]) -> list[Route]:
    """The routes under /v1 again without it, since base URLs are written both ways."""
    versioned = [route for route in routes if route.path.startswith("/v1/")]
    return [replace(route, path=route.path.removeprefix("/v1")) for route in versioned]
