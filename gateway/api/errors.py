"""Failures in OpenAI's shape."""

from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from gateway.errors import GenerationError, RequestError, quoted


def error_body(fault: RequestError | GenerationError) -> dict[str, Any]:
    if isinstance(fault, RequestError):
        details = {"type": "invalid_request_error", "param": fault.param, "code": fault.code}
    else:
        details = {"type": "server_error", "param": None, "code": None}
    return {"error": {"message": str(fault), **details}}


async def error_response(request: Request, fault: Exception) -> Response:
    headers = None
    if isinstance(fault, HTTPException):
        headers = fault.headers
        message = f"{fault.detail}: {request.method} {quoted(request.url.path)}."
        fault = RequestError(message, status=fault.status_code)
    elif not isinstance(fault, RequestError | GenerationError):
        fault = GenerationError("The server met an internal error; its log has the details.")
    return JSONResponse(error_body(fault), fault.status, headers)
