"""What a dialect provides for a streamed reply: JSON objects. `gateway.http` frames them.

An encoder exists before its plan does, since a stream opens while a slow model is still loading.
So `start`, `encode` and `end` come in that order, but `keep_alive` and `fail` may come before all.
"""

from collections.abc import Sequence
from enum import Enum, auto
from typing import Protocol, TypeVar

from gateway.dialects.shared.errors import Fault
from gateway.dialects.shared.schema import JsonObject
from gateway.requests.events import Event
from gateway.requests.plan import Plan
from gateway.requests.request import Input

InputT_contra = TypeVar("InputT_contra", bound=Input, contravariant=True)


class Framing(Enum):
    SSE_UNTIL_DONE = auto()  # events with no name, and `[DONE]` after a stream that succeeded
    SSE_NAMED_BY_TYPE = auto()  # each event has the name in its `type` field
    NDJSON = auto()  # an object on each line


class StreamEncoder(Protocol[InputT_contra]):
    framing: Framing

    def keep_alive(self) -> Sequence[JsonObject]:
        """A real event that adds nothing to the reply. Sent whenever the stream is long silent."""

    def start(self, plan: Plan[InputT_contra]) -> Sequence[JsonObject]:
        """Sent once the request is planned, before the model has said anything."""

    def encode(self, event: Event) -> Sequence[JsonObject]:
        """Runs on the event loop unless the event is large, so it must be quick."""

    def end(self) -> Sequence[JsonObject]: ...

    def fail(self, fault: Fault) -> Sequence[JsonObject]:
        """Sent in place of the rest. To an SDK, a stream that just ends is a success."""
