"""GET /v1/models and /v1/models/{name}. Neither loads a model."""

from starlette.responses import JSONResponse, Response

from gateway.catalog.catalog import GENERATING, Entry
from gateway.dialects.shared.context import Context
from gateway.dialects.shared.schema import JsonObject


async def list_models(context: Context) -> Response:
    catalog = context.models.catalog
    catalog.discover()
    models = [encode_model(entry) for entry in catalog.entries]
    return JSONResponse({"object": "list", "data": models})


async def get_model(context: Context) -> Response:
    entry = context.models.catalog.find(context.path_params["name"], [*GENERATING, "embedding"])
    return JSONResponse(encode_model(entry))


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
    return encoded
