"""/v1/models"""

from typing import Any

from starlette.responses import JSONResponse, Response

from gateway.api.call import Call
from gateway.catalog.catalog import GENERATING, Entry


async def list_models(call: Call) -> Response:
    call.catalog.discover()
    return JSONResponse({"object": "list", "data": list(map(card, call.catalog.entries))})


async def get_model(call: Call) -> Response:
    return JSONResponse(
        card(call.catalog.find(call.request.path_params["name"], [*GENERATING, "embedding"]))
    )


def card(entry: Entry) -> dict[str, Any]:
    known = {"id": entry.name, "object": "model", "created": entry.created, "owned_by": "stateroom"}
    known |= {"kind": entry.kind, "size": entry.size, "loaded": entry.model is not None}
    if not entry.model:
        return known
    info = entry.model.info
    running = {"backend": info.backend, "precision": info.precision, "dtype": info.dtype}
    return known | {"max_model_len": entry.model.context, **running}
