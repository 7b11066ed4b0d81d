"""/v1/models and /health"""

from typing import Any

from starlette.responses import JSONResponse, Response

from gateway.api.call import Call
from gateway.catalog.model import Model
from gateway.errors import GenerationError


async def list_models(call: Call) -> Response:
    return JSONResponse({"object": "list", "data": [_card(m) for m in call.catalog.models]})


async def get_model(call: Call) -> Response:
    return JSONResponse(_card(call.catalog.find(call.request.path_params["name"])))


async def health(call: Call) -> Response:
    if failure := call.engine.failure:
        raise GenerationError(str(failure), failure.status)
    return JSONResponse({"status": "ok"})


def _card(model: Model) -> dict[str, Any]:
    return {
        "id": model.name,
        "object": "model",
        "created": model.created,
        "owned_by": "stateroom",
        "max_model_len": model.context,
        "backend": model.backend.info.backend,
        "precision": model.backend.info.precision,
        "dtype": model.backend.info.dtype,
    }
