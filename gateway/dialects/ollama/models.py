"""GET /api/tags, /api/ps and /api/version, and POST /api/show. None of them loads a model."""

import hashlib
import json
import time
from importlib.metadata import version

from starlette.responses import JSONResponse, Response

from gateway.catalog.catalog import ALL_KINDS, Entry
from gateway.catalog.default_sampling import as_options
from gateway.catalog.description import Description, describe, describe_loaded
from gateway.catalog.names import LATEST
from gateway.catalog.weight_facts import WeightFacts
from gateway.dialects.ollama.times import timestamp
from gateway.dialects.shared.context import Context
from gateway.dialects.shared.schema import JsonObject, Schema
from gateway.errors import ModelUnavailableError

# The release of Ollama whose API this follows. Apps refuse a server whose version is too low.
API_VERSION = "0.33.0"
NEVER = 100 * 365 * 24 * 3600  # seconds; clients need a date for `expires_at`
# Continue and LiteLLM learn what a model can do by looking for these in its template.
GO_VARIABLES = {"tools": ".Tools", "insert": ".Suffix"}


class OllamaShowBody(Schema):
    model: str = ""
    name: str = ""  # the older field for it

    # None of these changes what is shown.
    system: object = None
    template: object = None
    options: object = None
    verbose: object = None


async def show_version(context: Context) -> Response:
    return JSONResponse({"version": API_VERSION, "stateroom_version": version("stateroom")})


async def list_served(context: Context) -> Response:
    models = []
    for entry in await context.models.offered():
        listed = _summary(entry) | {"modified_at": timestamp(entry.created)}
        if entry.model:
            listed["capabilities"] = describe_loaded(entry.model, entry.weights).capabilities
        models.append(listed)
    return JSONResponse({"models": models})


async def list_loaded(context: Context) -> Response:
    models = []
    for resident in context.models.resident():
        entry = context.models.catalog.find(resident.name, ALL_KINDS)
        is_on_gpu = entry.model is not None and "cpu" not in entry.model.info.backend
        unloads_in = NEVER if resident.unloads_in is None else resident.unloads_in
        state = {
            "size_vram": resident.weight_bytes if is_on_gpu else 0,
            "context_length": resident.context,
            "expires_at": timestamp(time.time() + unloads_in),
        }
        models.append(_summary(entry) | state)
    return JSONResponse({"models": models})


async def show(context: Context) -> Response:
    body = await context.body.json(OllamaShowBody)
    entry = await context.models.find(body.model or body.name, ALL_KINDS)
    shown: JsonObject = {
        "modified_at": timestamp(entry.created),
        "license": "",
        "modelfile": "",
        "parameters": "",
        "template": "",
        "details": _details(entry.weights),
        "model_info": {},
        "capabilities": [],
    }
    try:
        description = await context.inference.in_thread(describe, entry)
    except ModelUnavailableError as fault:
        # Editors ask about every model, and list none at all if one of the answers is an error.
        return JSONResponse(shown | {"warnings": [str(fault)]})
    shown["parameters"] = _parameters(description)
    shown["template"] = _template(description)
    shown["details"] = _details(description.weights)
    shown["model_info"] = _model_info(entry.name, description)
    shown["capabilities"] = description.capabilities
    return JSONResponse(shown | _from_modelfile(description))


def _from_modelfile(description: Description) -> JsonObject:
    modelfile = description.modelfile
    shown = {
        "license": modelfile.license,
        "system": modelfile.system,
        # Ollama's `run` prints these, and leaves it to the server to put them in the prompt.
        "messages": [{"role": role, "content": content} for role, content in modelfile.messages],
    }
    return {name: value for name, value in shown.items() if value}


def _summary(entry: Entry) -> JsonObject:
    # Apps add the tag to a name that has none, and then look for it in the list.
    name = entry.name if ":" in entry.name else entry.name + LATEST
    return {
        "name": name,
        "model": name,
        "size": entry.size,
        "digest": hashlib.sha256(name.encode()).hexdigest(),  # apps use it only as an id
        "details": _details(entry.weights),
    }


def _details(weights: WeightFacts) -> JsonObject:
    return {
        "parent_model": "",
        "format": weights.file_format,
        "family": weights.architecture,
        "families": [weights.architecture] if weights.architecture else [],
        "parameter_size": _parameter_size(weights.parameter_count),
        "quantization_level": weights.precision.upper(),
    }


def _parameter_size(count: int) -> str:
    for suffix, unit in (("B", 1e9), ("M", 1e6), ("K", 1e3)):
        if count >= unit:
            return f"{count / unit:.1f}{suffix}"
    return ""


def _template(description: Description) -> str:
    capabilities = description.capabilities
    variables = [name for capability, name in GO_VARIABLES.items() if capability in capabilities]
    if not variables:
        return description.chat_template
    return f"{description.chat_template}{{# This model takes {' and '.join(variables)} #}}"


def _model_info(name: str, description: Description) -> JsonObject:
    """Under GGUF's keys. Clients find the context by way of the architecture."""
    weights = description.weights
    architecture = weights.architecture or "unknown"
    info: JsonObject = {
        "general.architecture": architecture,
        "general.basename": name.rpartition("/")[2],
        "general.parameter_count": weights.parameter_count,
        f"{architecture}.context_length": description.context,
        f"{architecture}.embedding_length": description.embedding_length,
        f"{architecture}.block_count": weights.layers,
    }
    return {key: value for key, value in info.items() if value}


def _parameters(description: Description) -> str:
    """The defaults of `options`, one on each line."""
    defaults: JsonObject = {"num_ctx": description.context}
    if sampling := description.sampling:
        defaults |= as_options(sampling)
    lines = [f"{name} {value}" for name, value in defaults.items()]
    lines += [
        f"stop {json.dumps(stop, ensure_ascii=False)}" for stop in description.modelfile.stops
    ]
    return "\n".join(lines)
