"""A response as numbered events. Each block of the reply is an output item."""

from collections.abc import Callable
from itertools import count

from gateway.dialects.openai.responses.encode import (
    ResponseEncoder,
    encode_part,
    item_id,
    status_after,
)
from gateway.dialects.shared.errors import Fault
from gateway.dialects.shared.schema import JsonObject
from gateway.dialects.shared.stream_encoder import Framing
from gateway.prompt.prompt import Conversation
from gateway.reply.blocks import Block
from gateway.requests.events import BlockDelta, BlockEnded, BlockStarted, Event, MessageDelta
from gateway.requests.joined_reply import JoinedMessage
from gateway.requests.plan import Plan

TEXT_EVENTS = {
    "content": "response.output_text",
    "reasoning": "response.reasoning_text",
    "call": "response.function_call_arguments",
}


class ResponseStreamEncoder:
    framing = Framing.SSE_NAMED_BY_TYPE

    def __init__(
        self, encoder: ResponseEncoder, complete: Callable[[JoinedMessage], JsonObject]
    ) -> None:
        """`complete` gives the final response. It stores it too, before the client can name it."""
        self._encoder = encoder
        self._complete = complete
        self._message = JoinedMessage()
        self._sequence_numbers = count()

    def keep_alive(self) -> list[JsonObject]:
        return [self._event("response.in_progress", response=self._encoder.response(self._message))]

    def start(self, plan: Plan[Conversation]) -> list[JsonObject]:
        response = self._encoder.response(self._message)
        return [
            self._event("response.created", response=response),
            self._event("response.in_progress", response=response),
        ]

    def encode(self, event: Event) -> list[JsonObject]:
        if not isinstance(event, MessageDelta):
            return []
        self._message.add(event)
        events = []
        for change in event.changes:
            match change:
                case BlockDelta():
                    events += self._item_delta(change.block, change.text)
                case BlockStarted():
                    events += self._item_added(change.block)
                case BlockEnded():
                    events += self._item_done(change.block, cut_off=event.finish == "length")
        return events

    def end(self) -> list[JsonObject]:
        status = status_after(self._message.finish)
        return [self._event(f"response.{status}", response=self._complete(self._message))]

    def fail(self, fault: Fault) -> list[JsonObject]:
        """Codex reads `response.failed`; the SDKs raise only on an event with an `error`."""
        error = {"code": "server_error", "message": str(fault)}
        response = self._encoder.response(self._message) | {"status": "failed", "error": error}
        return [
            self._event("response.failed", response=response),
            self._event("error", **error, param=None, error=error),
        ]

    def _item_added(self, block: Block) -> list[JsonObject]:
        item = self._encoder.item(block, "in_progress")
        if block.kind == "call":
            return [self._event("response.output_item.added", output_index=block.index, item=item)]
        item["content"] = []
        return [
            self._event("response.output_item.added", output_index=block.index, item=item),
            self._event("response.content_part.added", **_location(block), part=encode_part(block)),
        ]

    def _item_delta(self, block: Block, text: str) -> list[JsonObject]:
        if self._encoder.is_custom_call(block):
            return []  # its input is known only when its JSON is whole
        return [self._event(f"{TEXT_EVENTS[block.kind]}.delta", **_location(block), delta=text)]

    def _item_done(self, block: Block, *, cut_off: bool) -> list[JsonObject]:
        item = self._encoder.item(block, "incomplete" if cut_off else "completed")
        location = _location(block)
        text_done = f"{TEXT_EVENTS[block.kind]}.done"
        events = []
        if block.kind != "call":
            events.append(self._event(text_done, **location, text=block.text))
            part = encode_part(block)
            events.append(self._event("response.content_part.done", **location, part=part))
        elif not self._encoder.is_custom_call(block):
            name = item["name"]
            events.append(self._event(text_done, **location, name=name, arguments=block.text))
        events.append(self._event("response.output_item.done", output_index=block.index, item=item))
        return events

    def _event(self, event_type: str, **fields: object) -> JsonObject:
        return {"type": event_type, "sequence_number": next(self._sequence_numbers), **fields}


def _location(block: Block) -> JsonObject:
    """The fields that say which item's text an event is about."""
    location: JsonObject = {"output_index": block.index, "item_id": item_id(block)}
    if block.kind != "call":
        location["content_index"] = 0
    if block.kind == "content":
        location["logprobs"] = []
    return location
