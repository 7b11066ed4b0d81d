"""Earlier responses, for `previous_response_id`. It is in memory, bounded, and private to a key."""

from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass

from gateway.errors import RequestError, quoted
from gateway.prompt.prompt import Message

ENTRY_BYTES = 1024  # what an entry costs beyond its text


@dataclass(frozen=True)
class Stored:
    messages: Sequence[Message]  # the whole conversation, with the response
    body: bytes
    size: int


class ResponseStore:
    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self._size = 0
        self._entries: OrderedDict[tuple[str, str], Stored] = OrderedDict()

    def put(self, tenant: str, id_: str, messages: Sequence[Message], body: bytes) -> None:
        stored = Stored(messages, body, ENTRY_BYTES + len(body) + len(repr(messages)))
        if stored.size > self.capacity:
            return
        self._entries[tenant, id_] = stored
        self._size += stored.size
        while self._size > self.capacity:
            self._size -= self._entries.popitem(last=False)[1].size

    def get(self, tenant: str, id_: str, param: str) -> Stored:
        if (tenant, id_) not in self._entries:
            kept = (
                "Only recent ones are kept, in memory"
                if self.capacity
                else "This server keeps none"
            )
            raise RequestError(
                f"The response {quoted(id_)} is not stored. {kept}; send the whole conversation.",
                param,
                code="previous_response_not_found",
                status=404,
            )
        self._entries.move_to_end((tenant, id_))
        return self._entries[tenant, id_]
