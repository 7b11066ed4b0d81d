"""GET /v1/models and /v1/models/{name}. Neither loads a model."""

from starlette.responses import JSONResponse, Response

from gateway.catalog.catalog import ALL_KINDS, Entry
from gateway.catalog.model import Model
from gateway.dialects.shared.context import Context
from gateway.dialects.shared.model_list import anthropic_fields, anthropic_page, is_anthropic_client
from gateway.dialects.shared.schema import JsonObject


async def list_models(context: Context) -> Response:
    entries = await context.models.offered()
    cursors: JsonObject = {}
    if is_anthropic_client(context.headers):
        entries, cursors = anthropic_page(entries, context.query_params)
    models = [_for_client(entry, context) for entry in entries]
    return JSONResponse({"object": "list", "data": models, **cursors})


async def get_model(context: Context) -> Response:
    entry = await context.models.find(context.path_params["name"], ALL_KINDS)
    return JSONResponse(_for_client(entry, context))


def _for_client(entry: Entry, context: Context) -> JsonObject:
    if is_anthropic_client(context.headers):
        return encode_model(entry) | anthropic_fields(entry)
    return encode_model(entry)


def encode_model(entry: Entry) -> JsonObject:
    encoded: JsonObject = {
        "id": entry.name,
        "object": "model",
        "created": entry.created,
        "owned_by": "stateroom",
        "kind": entry.kind,
        "size": entry.size,
        "loaded": entry.model is not None,
    }
    if model := entry.model:
        encoded["max_model_len"] = model.context
        encoded["backend"] = model.info.backend
        encoded["precision"] = model.info.precision
        encoded["dtype"] = model.info.dtype
        encoded["vision"] = isinstance(model, Model) and model.sees
    return encoded
