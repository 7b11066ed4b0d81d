"""A message, whole or as events, and an error."""

import secrets

from gateway.dialects.shared.errors import Fault
from gateway.dialects.shared.schema import JsonObject
from gateway.dialects.shared.stream_encoder import Framing
from gateway.dialects.shared.template_date import template_date_field
from gateway.dialects.shared.warnings import warnings_field
from gateway.errors import ContextOverflowError
from gateway.prompt.prompt import Conversation
from gateway.reply.blocks import Block
from gateway.reply.formats import as_object
from gateway.requests.events import (
    BlockChange,
    BlockDelta,
    BlockEnded,
    BlockStarted,
    Event,
    FinishReason,
    MessageDelta,
)
from gateway.requests.joined_reply import JoinedMessage
from gateway.requests.plan import Plan
from gateway.requests.usage import Usage
from gateway.surrogates import mend_json

STOP_REASONS: dict[FinishReason | None, str | None] = {
    None: None,
    "stop": "end_turn",
    "stop_string": "stop_sequence",
    "length": "max_tokens",
    "tool_calls": "tool_use",
}
# For each kind of block, the type of its deltas and the field that holds their text.
DELTA_FORMS = {
    "content": ("text_delta", "text"),
    "reasoning": ("thinking_delta", "thinking"),
    "call": ("input_json_delta", "partial_json"),
}
ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    500: "api_error",
    503: "overloaded_error",
}


def anthropic_error(fault: Fault) -> JsonObject:
    error_type = ERROR_TYPES.get(fault.status, "invalid_request_error")
    message = str(fault)
    if isinstance(fault, ContextOverflowError):
        # Claude Code compacts its history only on these words.
        message = f"prompt is too long: {fault.tokens} tokens > {fault.limit} maximum. {message}"
    return {"type": "error", "error": {"type": error_type, "message": message}}


def encode_message(plan: Plan[Conversation], message: JoinedMessage) -> JsonObject:
    encoded = _encode_message(plan.model.name, message, plan.usage)
    return encoded | template_date_field(plan) | warnings_field(plan)


def _encode_message(model_name: str, message: JoinedMessage, usage: Usage) -> JsonObject:
    return {
        "id": f"msg_{secrets.token_hex(12)}",
        "type": "message",
        "role": "assistant",
        "model": model_name,
        "content": [_encode_block(block) for block in message.blocks],
        "stop_reason": STOP_REASONS[message.finish],
        "stop_sequence": message.stop,
        "usage": _encode_usage(usage),
    }


class MessageStreamEncoder:
    framing = Framing.SSE_NAMED_BY_TYPE
    _plan: Plan[Conversation]  # known from `start` on

    def __init__(self, model_name: str) -> None:
        self._model_name = model_name
        self._has_started = False

    def keep_alive(self) -> list[JsonObject]:
        if self._has_started:
            return [{"type": "ping"}]
        # Clients need `message_start` first, so the counts must wait for `message_delta`.
        no_usage = Usage(jobs=(), unknown_id=None)
        return self._start_once(_encode_message(self._model_name, JoinedMessage(), no_usage))

    def start(self, plan: Plan[Conversation]) -> list[JsonObject]:
        self._plan = plan
        return self._start_once(encode_message(plan, JoinedMessage()))

    def encode(self, event: Event) -> list[JsonObject]:
        if not isinstance(event, MessageDelta):
            return []
        events = list(map(_encode_change, event.changes))
        if event.finish:
            delta = {"stop_reason": STOP_REASONS[event.finish], "stop_sequence": event.stop}
            usage = _encode_usage(self._plan.usage)
            notes = template_date_field(self._plan) | warnings_field(self._plan)
            events.append({"type": "message_delta", "delta": delta, "usage": usage, **notes})
        return events

    def end(self) -> list[JsonObject]:
        return [{"type": "message_stop"}]

    def fail(self, fault: Fault) -> list[JsonObject]:
        return [anthropic_error(fault)]

    def _start_once(self, message: JsonObject) -> list[JsonObject]:
        if self._has_started:
            return []
        self._has_started = True
        return [{"type": "message_start", "message": message}]


def _encode_change(change: BlockChange) -> JsonObject:
    block = change.block
    match change:
        case BlockDelta():
            delta_type, text_field = DELTA_FORMS[block.kind]
            delta = {"type": delta_type, text_field: change.text}
            return {"type": "content_block_delta", "index": block.index, "delta": delta}
        case BlockStarted():
            encoded = _encode_block(block)
            return {"type": "content_block_start", "index": block.index, "content_block": encoded}
        case BlockEnded():
            return {"type": "content_block_stop", "index": block.index}


def _encode_block(block: Block) -> JsonObject:
    if block.kind == "call":
        return {
            "type": "tool_use",
            "id": f"toolu_{block.id}",
            "name": block.name,
            "input": as_object(mend_json(block.text)) or {},  # a call that was cut off has none
        }
    if block.kind == "reasoning":
        return {"type": "thinking", "thinking": block.text, "signature": ""}
    return {"type": "text", "text": block.text}


def _encode_usage(usage: Usage) -> JsonObject:
    return {
        "input_tokens": usage.prompt_tokens - usage.cached_tokens,
        "cache_read_input_tokens": usage.cached_tokens,
        "cache_creation_input_tokens": 0,
        "output_tokens": usage.generated_tokens,
    }
