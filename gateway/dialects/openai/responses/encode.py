"""The response object, at any point of a reply: even before its model has loaded."""

import secrets
import time

from gateway.dialects.openai.responses.body import ResponseFields
from gateway.dialects.openai.responses.decode import Decoded
from gateway.dialects.openai.responses.tools import type_of
from gateway.dialects.shared.formats import Format
from gateway.dialects.shared.schema import JsonObject
from gateway.dialects.shared.template_date import template_date_field
from gateway.dialects.shared.warnings import warnings_field
from gateway.prompt.prompt import Conversation
from gateway.requests.events import FinishReason
from gateway.requests.plan import Plan
from gateway.requests.usage import Usage

# With what stands for each until the model's own defaults are known.
SAMPLING_FIELDS = {
    "temperature": 1.0,
    "top_p": 1.0,
    "presence_penalty": 0.0,
    "frequency_penalty": 0.0,
}


class ResponseEncoder:
    def __init__(self, decoded: Decoded, model_name: str) -> None:
        self.id = f"resp_{secrets.token_hex(16)}"
        self._history = decoded.history
        self._plan: Plan[Conversation] | None = None
        self._fields: JsonObject = {
            "id": self.id,
            "object": "response",
            "created_at": int(time.time()),
            "completed_at": None,
            "model": model_name,
            "status": "in_progress",
            "error": None,
            "incomplete_details": None,
            "output": [],
            # Clients add up the usage of all events, so it is zero until the last.
            "usage": _encode_usage(Usage([], None)),
            "reasoning": {"effort": decoded.request.input.reasoning_effort, "summary": None},
            **_settings(decoded.body),
        }

    def start(self, plan: Plan[Conversation]) -> None:
        self._plan = plan
        self._fields |= {name: getattr(plan.sampling, name) for name in SAMPLING_FIELDS}
        self._fields |= template_date_field(plan)

    def response(self, output: list[JsonObject], finish: FinishReason | None) -> JsonObject:
        response = self._fields | {"output": output}
        plan = self._plan
        if plan is None:
            return response
        response |= warnings_field(plan)
        for warning in self._history.truncation_warnings(plan.dropped_messages):
            add_warning(response, warning)
        if finish == "length":
            response["status"] = "incomplete"
            response["incomplete_details"] = {"reason": "max_output_tokens"}
        elif finish:
            response["status"] = "completed"
            response["completed_at"] = int(time.time())
        if finish:
            response["usage"] = _encode_usage(plan.usage)
        return response


def add_warning(response: JsonObject, warning: str) -> None:
    earlier = response.get("warnings")
    response["warnings"] = [*earlier, warning] if isinstance(earlier, list) else [warning]


def _settings(body: ResponseFields) -> JsonObject:
    """The request's own fields, with all that Open Responses requires of them."""
    settings: JsonObject = {
        "instructions": body.instructions or None,
        "previous_response_id": body.previous_response_id,
        "truncation": body.truncation,
        "max_output_tokens": body.max_output_tokens,
        "top_logprobs": body.top_logprobs,
        "tools": [_encode_tool(tool) for tool in body.tools],
        "tool_choice": _encode_tool_choice(body.tool_choice),
        "parallel_tool_calls": body.parallel_tool_calls,
        "max_tool_calls": body.max_tool_calls,
        "text": {"format": _encode_format(body.text.format or Format())},
        "store": body.store,
        "background": False,
        "service_tier": "default",
        "metadata": body.metadata,
        "safety_identifier": body.safety_identifier,
        "prompt_cache_key": body.prompt_cache_key,
    }
    for name, default in SAMPLING_FIELDS.items():
        given = getattr(body, name)
        settings[name] = default if given is None else given
    return settings


def _encode_tool(tool: JsonObject) -> JsonObject:
    if type_of(tool) != "function":
        return tool
    return {"description": None, "parameters": None, "strict": False, **tool, "type": "function"}


def _encode_tool_choice(tool_choice: object) -> object:
    if isinstance(tool_choice, dict) and tool_choice.get("type") == "allowed_tools":
        return tool_choice | {"mode": tool_choice.get("mode") or "auto"}
    return tool_choice


def _encode_format(given: Format) -> JsonObject:
    required: JsonObject = {"type": given.type}
    if given.type == "json_schema":
        required |= {"name": "response", "description": "", "strict": False}
    return required | given.model_dump(by_alias=True, exclude_unset=True)


def _encode_usage(usage: Usage) -> JsonObject:
    return {
        "input_tokens": usage.prompt_tokens,
        "input_tokens_details": {"cached_tokens": usage.cached_tokens, "cache_write_tokens": 0},
        "output_tokens": usage.generated_tokens,
        "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
        "total_tokens": usage.total_tokens,
    }
