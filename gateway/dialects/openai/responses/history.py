"""A conversation's items as a model's messages.

Reasoning, text and calls are separate items, but one message. A client cannot change its history,
so an item that cannot be read is left out with a warning.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import NamedTuple

from gateway.dialects.openai.responses.calls import is_call, is_result, read_call, read_call_result
from gateway.dialects.shared.blocks import reasoning_text
from gateway.dialects.shared.formats import Format, ReasoningEffort
from gateway.dialects.shared.messages import ChatMessage
from gateway.dialects.shared.schema import JsonObject, Schema, validate
from gateway.dialects.shared.warnings import NO_IMAGES_FIELD
from gateway.errors import RequestError, as_name, listed, quoted
from gateway.prompt.prompt import Message

LOST_ITEM = "[An earlier reply here is no longer stored.]"
LOST_SUMMARY = "[The summary of the conversation so far is left out: it is encrypted.]"

# What a warning says of the items that it lists.
NOT_STORED = "These items are not stored here, and are left out; send them whole, with store off"
ENCRYPTED = "Another server's encrypted items are left out"
UNKNOWN = "Items that a model cannot read are left out"


class PlacedItem(NamedTuple):
    item: JsonObject
    param: str  # where the request has it


class TextOptions(Schema):
    format: Format | None = None


class ReasoningUpdate(Schema):
    effort: ReasoningEffort | None = None


class ConfigurationUpdate(Schema):
    reasoning: ReasoningUpdate = ReasoningUpdate()
    text: TextOptions = TextOptions()


class AddedTools(Schema):
    tools: list[JsonObject] = []


class AgentMessage(ChatMessage):
    author: str = "another agent"


def item_type(item: JsonObject) -> str:
    """Messages and references may come without one."""
    if given := item.get("type"):
        return as_name(given)
    if item.get("id") and not item.get("role") and item.get("content") is None:
        return "item_reference"
    return "message"


@dataclass
class _Run:
    """The messages that make one, and the indices of their items."""

    messages: list[Message] = field(default_factory=list)
    items: list[int] = field(default_factory=list)
    has_text: bool = False
    has_calls: bool = False

    def takes(self, message: Message) -> bool:
        """Only a text ends a message, and not even that if calls are waiting for their results."""
        if self.messages[0].role != "assistant" or message.role != "assistant":
            return False
        return bool(self.has_calls or message.calls or not self.has_text)

    def add(self, message: Message, item_index: int) -> None:
        self.messages.append(message)
        self.items.append(item_index)
        self.has_text |= bool(message.content)
        self.has_calls |= bool(message.calls)

    def merged(self) -> Message:
        messages = self.messages
        return replace(
            messages[0],
            content="\n\n".join(message.content for message in messages if message.content),
            calls=[call for message in messages for call in message.calls],
            reasoning="".join(message.reasoning for message in messages),
            attachments=[each for message in messages for each in message.attachments],
        )


class History:
    def __init__(self, items: Sequence[PlacedItem], instructions: str) -> None:
        self._runs: list[_Run] = []
        self.added_tools: list[PlacedItem] = []
        # Set by the latest `configuration_update` that has them.
        self.effort: ReasoningEffort | None = None
        self.format: Format | None = None

        self._params = [placed.param for placed in items]
        self._left_out: dict[str, list[str]] = {}
        for index, (item, param) in enumerate(items):
            for message in self._read(item, param):
                self._append(message, index)
        self.messages = [run.merged() for run in self._runs]
        self._sources = [run.items for run in self._runs]
        if not self.messages:
            problem = " ".join(["input: there is nothing to respond to.", *self._lost()])
            raise RequestError(problem, "input")
        if instructions:
            self.messages.insert(0, Message("system", instructions))
            self._sources.insert(0, [])
        self.warnings = self._lost()

    def truncation_warnings(self, dropped_messages: Collection[int]) -> list[str]:
        if not dropped_messages:
            return []
        dropped = sorted({item for message in dropped_messages for item in self._sources[message]})
        ranges = []
        for _, run in groupby(enumerate(dropped), lambda pair: pair[1] - pair[0]):
            first, *others = (self._params[index] for _, index in run)
            ranges.append(f"{first} to {others[-1]}" if others else first)
        count = f"{len(dropped)} of {len(self._params)} items"
        return [f"Truncation dropped {count} to fit the model's context: {', '.join(ranges)}."]

    def _read(self, item: JsonObject, param: str) -> Iterator[Message]:
        kind = item_type(item)
        if kind in ("additional_tools", "tool_search_output"):
            for index, tool in enumerate(validate(AddedTools, item, param).tools):
                self.added_tools.append(PlacedItem(tool, f"{param}.tools[{index}]"))
        match kind:
            case "message":
                if item.get("images"):
                    self._leave_out(f"{NO_IMAGES_FIELD} input_image parts", f"{param}.images")
                yield from _read_message(item, param)
            case "reasoning":
                yield from self._read_reasoning(item, param)
            case "additional_tools":
                pass
            case _ if is_call(kind):
                yield from read_call(kind, item, param)
            case _ if is_result(kind):
                yield read_call_result(kind, item, param)
            case "item_reference":  # one that the store has was replaced by its item
                self._leave_out(NOT_STORED, f"{param} ({quoted(item.get('id'))})")
                if not as_name(item.get("id")).startswith("rs_"):
                    yield Message("assistant", LOST_ITEM)
            case "compaction" | "compaction_summary" | "context_compaction":
                if item.get("encrypted_content"):
                    self._leave_out(ENCRYPTED, param)
                    yield Message("user", LOST_SUMMARY)
            case "agent_message":
                said = validate(AgentMessage, item | {"role": "user"}, param)
                for message in said.to_messages(param):
                    yield replace(message, content=f"From {said.author}:\n{message.content}")
            case "current_time_reminder":
                yield Message("system", f"The time is now {as_name(item.get('current_time'))}.")
            case "configuration_update":
                update = validate(ConfigurationUpdate, item, param)
                self.effort = update.reasoning.effort or self.effort
                self.format = update.text.format or self.format
            case _:
                self._leave_out(UNKNOWN, f"{param} ({quoted(kind)})")

    def _read_reasoning(self, item: JsonObject, param: str) -> Iterator[Message]:
        parts = item.get("content") or item.get("summary")
        if isinstance(parts, list):
            text = "\n".join(map(reasoning_text, parts))
        else:
            text = reasoning_text(item)
        if text:
            yield Message("assistant", "", reasoning=text)
        elif item.get("encrypted_content"):
            self._leave_out(ENCRYPTED, param)

    def _append(self, message: Message, item_index: int) -> None:
        if not (self._runs and self._runs[-1].takes(message)):
            self._runs.append(_Run())
        self._runs[-1].add(message, item_index)

    def _leave_out(self, reason: str, place: str) -> None:
        self._left_out.setdefault(reason, []).append(place)

    def _lost(self) -> list[str]:
        return [f"{reason}: {listed(places)}." for reason, places in self._left_out.items()]


def _read_message(item: JsonObject, param: str) -> list[Message]:
    """Clients that move between providers send chat's forms here too."""
    has_content = item.get("content") is not None or item.get("role") == "assistant"
    if not (item.get("role") and has_content):
        raise RequestError(f"{param}: a message needs a role and content.", param)
    return validate(ChatMessage, item, param).to_messages(param)
