"""Requests in Ollama's dialect, by its own client and by plain HTTP."""

import json

import ollama

from tests.support.servers import user


def ollama_client(server, **options):
    """With no host, the client would call whatever has Ollama's port on this machine."""
    return ollama.Client(host=server.url, trust_env=False, timeout=180, **options)


def chat(server, messages="Hi", **fields):
    messages = user(messages) if isinstance(messages, str) else messages
    return server.post("/api/chat", json={"messages": messages, "stream": False, **fields})


def generate(server, prompt="Hi", **fields):
    return server.post("/api/generate", json={"prompt": prompt, "stream": False, **fields})


def reply(response):
    assert response.status_code == 200, response.text
    return response.json()


def lines(response):
    assert response.status_code == 200, response.text
    assert response.headers["content-type"].startswith("application/x-ndjson")
    return [json.loads(line) for line in response.text.splitlines()]


def error(response, status=400):
    assert response.status_code == status, response.text
    (message,) = response.json().values()
    assert response.json() == {"error": str(message)}
    return message
