"""What a dialect provides for a streamed reply: JSON objects. `gateway.http` frames them."""

from collections.abc import Sequence
from enum import Enum, auto
from typing import Protocol

from gateway.dialects.shared.schema import JsonObject
from gateway.errors import GenerationError
from gateway.requests.events import Event


class Framing(Enum):
    SSE_UNTIL_DONE = auto()  # events with no name, and `[DONE]` after a stream that succeeded
    SSE_NAMED_BY_TYPE = auto()  # each event has the name in its `type` field


class StreamEncoder(Protocol):
    framing: Framing

    def start(self) -> Sequence[JsonObject]:
        """Sent before the model has said anything."""

    def encode(self, event: Event) -> Sequence[JsonObject]:
        """Runs on the event loop for every token, so it must be quick."""

    def end(self) -> Sequence[JsonObject]: ...

    def fail(self, fault: GenerationError) -> Sequence[JsonObject]:
        """Sent in place of the rest. To an SDK, a stream that just ends is a success."""
