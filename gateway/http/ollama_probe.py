"""The answer by which Ollama's apps find a server."""

from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response

OLLAMA_PORT = 11434


def answer_to_probe(request: Request) -> Response | None:
    """Many apps look for these very words at `/`. A browser, or any other port, gets the page."""
    calls_ollama = request.headers.get("host", "").endswith(f":{OLLAMA_PORT}")
    is_browser = "text/html" in request.headers.get("accept", "")
    if request.scope["path"] == "/" and calls_ollama and not is_browser:
        return PlainTextResponse("Ollama is running", headers={"cache-control": "no-store"})
    return None
