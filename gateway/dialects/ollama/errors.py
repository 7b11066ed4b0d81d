"""Ollama's error body, and the refusals of the routes that would change the models on disk."""

from starlette.responses import Response

from gateway.dialects.shared.context import Context
from gateway.dialects.shared.errors import Fault
from gateway.dialects.shared.schema import JsonObject, Schema
from gateway.errors import RequestError


class OllamaRefusedBody(Schema):
    """It is not read."""


def ollama_error(fault: Fault) -> JsonObject:
    return {"error": str(fault)}


async def refuse(verb: str, context: Context) -> Response:
    raise RequestError(
        f"Stateroom does not {verb} models through its API. On the server, `stateroom pull MODEL` "
        "downloads one to the Hugging Face cache, `stateroom list` shows what is there, and "
        "`stateroom serve MODEL` serves one."
    )
