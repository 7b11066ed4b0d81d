"""Any exception as an HTTP response, with the error body of the dialect that was called."""

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.types import Scope

from gateway.dialects.ollama.errors import ollama_error
from gateway.dialects.shared.errors import ErrorEncoder, Fault, default_error
from gateway.errors import GenerationError, RequestError, quoted

SCOPE_KEY = "stateroom.error_encoder"
STATUS_HEADERS = {
    401: {"www-authenticate": "Bearer"},
    408: {"connection": "close"},
    429: {"retry-after": "1"},
    500: {"x-should-retry": "false"},  # the engine has tried it twice already
}


def set_error_encoder(scope: Scope, encoder: ErrorEncoder) -> None:
    scope[SCOPE_KEY] = encoder


async def error_response(request: Request, fault: Exception) -> Response:
    headers = None
    if isinstance(fault, HTTPException):
        headers = fault.headers
        message = f"{fault.detail}: {request.method} {quoted(request.scope['path'])}."
        fault = RequestError(message, status=fault.status_code)
    elif not isinstance(fault, Fault):
        fault = GenerationError("The server met an internal error; its log has the details.")
    # Its frames hold the body, and a task among them holds it: a cycle of many megabytes.
    fault.__traceback__ = fault.__context__ = fault.__cause__ = None
    encode: ErrorEncoder = request.scope.get(SCOPE_KEY) or _encoder_by_path(request.scope["path"])
    return JSONResponse(encode(fault), fault.status, headers or STATUS_HEADERS.get(fault.status))


def _encoder_by_path(path: str) -> ErrorEncoder:
    """For a request that reached no route. Ollama's clients can show only a string."""
    return ollama_error if path.startswith("/api/") else default_error
