"""The routes of Ollama's API."""

from functools import partial

from gateway.dialects.ollama import embeddings, endpoints, models
from gateway.dialects.ollama.decode import OllamaChatBody, OllamaGenerateBody
from gateway.dialects.ollama.errors import OllamaRefusedBody, ollama_error, refuse
from gateway.http.route import Route

REFUSED_VERBS = {
    "/api/pull": "download",
    "/api/push": "upload",
    "/api/create": "create",
    "/api/blobs/{digest}": "create",
    "/api/copy": "copy",
}


def ollama_routes() -> list[Route]:
    route = partial(Route, encode_error=ollama_error)
    refused = [
        route(path, "Refused", partial(refuse, verb), OllamaRefusedBody)
        for path, verb in REFUSED_VERBS.items()
    ]
    return [
        route("/api/chat", "Ollama's chat", endpoints.chat, OllamaChatBody),
        route("/api/generate", "Ollama's completion", endpoints.generate, OllamaGenerateBody),
        route("/api/embed", "Ollama's embeddings", embeddings.embed, embeddings.OllamaEmbedBody),
        route(
            "/api/embeddings",
            "Ollama's older embeddings",
            embeddings.embed_one,
            embeddings.OllamaEmbeddingsBody,
        ),
        route("/api/tags", "The models, for Ollama's clients", models.list_served),
        route("/api/ps", "The loaded models", models.list_loaded),
        route("/api/show", "What a model can do", models.show, models.OllamaShowBody),
        route("/api/version", "The version of Ollama's API", models.show_version),
        *refused,
        route("/api/delete", "Refused", partial(refuse, "delete"), deletes=True),
    ]
