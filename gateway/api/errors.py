"""Failures, in the shape of the dialect that was called."""

from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from gateway.errors import GenerationError, RequestError, quoted

Fault = RequestError | GenerationError

ANTHROPIC_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    500: "api_error",
    503: "overloaded_error",
}
STATUS_HEADERS = {
    401: {"www-authenticate": "Bearer"},
    408: {"connection": "close"},
    429: {"retry-after": "1"},
    500: {"x-should-retry": "false"},  # the engine has tried it twice already
}


def error_body(fault: Fault) -> dict[str, Any]:
    if isinstance(fault, RequestError):
        details = {"type": "invalid_request_error", "param": fault.param, "code": fault.code}
    else:
        details = {"type": "server_error", "param": None, "code": None}
    return {"error": {"message": str(fault), **details}}


def anthropic_error(fault: Fault) -> dict[str, Any]:
    kind = ANTHROPIC_TYPES.get(fault.status, "invalid_request_error")
    return {"type": "error", "error": {"type": kind, "message": str(fault)}}


def plain_error(fault: Fault) -> dict[str, Any]:
    """LibreTranslate's."""
    return {"error": str(fault)}


async def error_response(request: Request, fault: Exception) -> Response:
    headers = None
    if isinstance(fault, HTTPException):
        headers = fault.headers
        message = f"{fault.detail}: {request.method} {quoted(request.scope['path'])}."
        fault = RequestError(message, status=fault.status_code)
    elif not isinstance(fault, Fault):
        fault = GenerationError("The server met an internal error; its log has the details.")
    shape = request.scope.get("stateroom.error_shape", error_body)
    return JSONResponse(shape(fault), fault.status, headers or STATUS_HEADERS.get(fault.status))
