"""The routes that are ready at the start: chat, completions, and what clients ask first."""

from gateway.dialects.openai.chat.decode import ChatBody
from gateway.dialects.openai.chat.endpoints import chat_completions
from gateway.dialects.openai.completions.decode import CompletionBody
from gateway.dialects.openai.completions.endpoints import completions
from gateway.dialects.openai.models import list_models
from gateway.http import monitoring
from gateway.http.route import Route

FIRST_ROUTES = (
    Route("/v1/chat/completions", "Chat", chat_completions, ChatBody),
    Route("/v1/completions", "Completions", completions, CompletionBody),
    Route("/v1/models", "The models", list_models),
    Route("/health", "Whether the engine runs", monitoring.health, api_key="none"),
    Route("/status", "Models, memory and queue", monitoring.status),
    Route("/metrics", "Prometheus metrics", monitoring.metrics),
)
