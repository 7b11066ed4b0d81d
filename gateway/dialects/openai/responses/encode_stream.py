"""A response as numbered events. Each block of the reply is an output item."""

from collections.abc import Callable
from itertools import count

from gateway.dialects.openai.responses.builtin_tools import BUILTIN_TOOLS
from gateway.dialects.openai.responses.encode import ResponseEncoder
from gateway.dialects.openai.responses.logprobs import TextLogprobs
from gateway.dialects.openai.responses.output import encode_item, encode_part, item_id
from gateway.dialects.openai.responses.tools import Toolset
from gateway.dialects.shared.custom_tools import CustomInputReader
from gateway.dialects.shared.errors import Fault
from gateway.dialects.shared.schema import JsonObject
from gateway.dialects.shared.stream_encoder import Framing
from gateway.errors import RequestError
from gateway.prompt.prompt import Conversation
from gateway.reply.blocks import Block
from gateway.requests.events import BlockDelta, BlockEnded, BlockStarted, Event, MessageDelta
from gateway.requests.joined_reply import JoinedMessage
from gateway.requests.plan import Plan

# By a block's kind, or the type of the tool that it calls.
TEXT_EVENTS = {
    "content": "response.output_text",
    "reasoning": "response.reasoning_text",
    "function": "response.function_call_arguments",
    "custom": "response.custom_tool_call_input",
}


class ResponseStreamEncoder:
    framing = Framing.SSE_NAMED_BY_TYPE
    _logprobs: TextLogprobs  # known from `start` on

    def __init__(
        self,
        encoder: ResponseEncoder,
        toolset: Toolset,
        keep: Callable[[JsonObject, list[JsonObject]], JsonObject],
    ) -> None:
        """`keep` stores the final response and its output, before the client can name them."""
        self._encoder = encoder
        self._toolset = toolset
        self._keep = keep
        self._message = JoinedMessage()
        self._done_items: list[JsonObject] = []
        self._custom_input = CustomInputReader()
        self._sequence_numbers = count()
        self._is_created = False

    def keep_alive(self) -> list[JsonObject]:
        events = self._created()
        return [*events, self._event("response.in_progress", response=self._so_far())]

    def start(self, plan: Plan[Conversation]) -> list[JsonObject]:
        self._encoder.start(plan)
        self._logprobs = TextLogprobs(plan.model.vocabulary)
        return self.keep_alive()

    def encode(self, event: Event) -> list[JsonObject]:
        if not isinstance(event, MessageDelta):
            return []
        self._message.add(event)
        self._logprobs.add(event)
        events = []
        for change in event.changes:
            match change:
                case BlockDelta():
                    events += self._item_delta(change)
                case BlockStarted():
                    events += self._item_added(change.block)
                case BlockEnded():
                    cut_off = event.finish == "length" and change is event.changes[-1]
                    events += self._item_done(change.block, cut_off=cut_off)
        return events

    def replay(self, plan: Plan[Conversation], message: JoinedMessage) -> None:
        """For a reply that is not streamed. Only its steps tell which item a logprob is of."""
        self.start(plan)
        for delta in message.deltas:
            self.encode(delta)

    def final_response(self) -> JsonObject:
        response = self._encoder.response(self._done_items, self._message.finish)
        return self._keep(response, self._done_items)

    def end(self) -> list[JsonObject]:
        response = self.final_response()
        return [self._event(f"response.{response['status']}", response=response)]

    def fail(self, fault: Fault) -> list[JsonObject]:
        """Codex reads `response.failed`; the SDKs raise only on an event with an `error`."""
        error: JsonObject = {"code": "server_error", "message": str(fault)}
        details: JsonObject = {"type": "server_error", "param": None}
        if isinstance(fault, RequestError):
            error["code"] = fault.code or "invalid_prompt"  # which Codex does not send again
            details = {"type": "invalid_request_error", "param": fault.param}
        elif fault.code:
            error["code"] = fault.code
        response = self._so_far() | {"status": "failed", "error": error}
        return [
            *self._created(),
            self._event("response.failed", response=response),
            self._event("error", **error, param=details["param"], error=error | details),
        ]

    def _created(self) -> list[JsonObject]:
        if self._is_created:
            return []
        self._is_created = True
        return [self._event("response.created", response=self._so_far())]

    def _so_far(self) -> JsonObject:
        """Some clients replace their own copy with it, so it has what the events have said."""
        output = list(self._done_items)
        for block in self._message.blocks[len(output) :]:
            if self._form(block) not in BUILTIN_TOOLS:
                output.append(self._item(block, "in_progress"))
        return self._encoder.response(output, None)

    def _item_added(self, block: Block) -> list[JsonObject]:
        if self._form(block) in BUILTIN_TOOLS:
            return []  # its arguments are fields of the item, so it is sent when they are whole
        item = self._item(block, "in_progress")
        if block.kind == "call":
            self._custom_input = CustomInputReader()
            return [self._item_event("added", block, item)]
        part = encode_part(block, [])
        return [
            self._item_event("added", block, item | {"content": []}),
            self._event("response.content_part.added", **_location(block), part=part),
        ]

    def _item_delta(self, change: BlockDelta) -> list[JsonObject]:
        form = self._form(change.block)
        fields: JsonObject = {"delta": change.text}
        if form == "content":
            fields["logprobs"] = self._logprobs.take(change)
        elif form == "custom":
            fields["delta"] = self._custom_input.add(change.text)
        if form in BUILTIN_TOOLS or not fields["delta"]:
            return []
        return [self._event(f"{TEXT_EVENTS[form]}.delta", **_location(change.block), **fields)]

    def _item_done(self, block: Block, *, cut_off: bool) -> list[JsonObject]:
        item = self._item(block, "incomplete" if cut_off else "completed")
        self._done_items.append(item)
        if self._form(block) in BUILTIN_TOOLS:
            events = [self._item_event("added", block, item | {"status": "in_progress"})]
        else:
            events = self._text_done(block, item)
        return [*events, self._item_event("done", block, item)]

    def _text_done(self, block: Block, item: JsonObject) -> list[JsonObject]:
        form = self._form(block)
        name = f"{TEXT_EVENTS[form]}.done"
        location = _location(block)
        if form == "function":
            return [self._event(name, **location, name=item["name"], arguments=block.text)]
        if form == "custom":
            return [self._event(name, **location, input=item["input"])]
        logprobs = self._logprobs.by_block.get(block.index, [])
        fields: JsonObject = {"logprobs": logprobs} if form == "content" else {}
        return [
            self._event(name, **location, text=block.text, **fields),
            self._event(
                "response.content_part.done", **location, part=encode_part(block, logprobs)
            ),
        ]

    def _form(self, block: Block) -> str:
        return self._toolset[block.name].type if block.kind == "call" else block.kind

    def _item(self, block: Block, status: str) -> JsonObject:
        logprobs = self._logprobs.by_block.get(block.index, [])
        return encode_item(block, status, self._toolset, logprobs)

    def _item_event(self, stage: str, block: Block, item: JsonObject) -> JsonObject:
        return self._event(f"response.output_item.{stage}", output_index=block.index, item=item)

    def _event(self, event_type: str, **fields: object) -> JsonObject:
        return {"type": event_type, "sequence_number": next(self._sequence_numbers), **fields}


def _location(block: Block) -> JsonObject:
    """The fields that say which item's text an event is about."""
    location: JsonObject = {"output_index": block.index, "item_id": item_id(block)}
    if block.kind != "call":
        location["content_index"] = 0
    return location
