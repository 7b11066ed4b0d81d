"""The body of an error: OpenAI's shape, on every route whose dialect has none of its own."""

from collections.abc import Callable

from gateway.dialects.shared.schema import JsonObject
from gateway.errors import GenerationError, RequestError

Fault = RequestError | GenerationError
ErrorEncoder = Callable[[Fault], JsonObject]


def default_error(fault: Fault) -> JsonObject:
    if isinstance(fault, RequestError):
        details = {"type": "invalid_request_error", "param": fault.param, "code": fault.code}
    else:
        details = {"type": "server_error", "param": None, "code": fault.code}
    return {"error": {"message": str(fault), **details}}
