"""Earlier responses, for `previous_response_id`. They are in memory, bounded, private to a key."""

from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass

from gateway.errors import RequestError, quoted
from gateway.prompt.prompt import Message

ENTRY_BYTES = 1024  # what an entry costs beyond its text


@dataclass(frozen=True)
class StoredResponse:
    messages: Sequence[Message]  # the whole conversation, with the response
    body: bytes
    size: int


class ResponseStore:
    """The least recently used response makes room."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._size = 0
        self._entries: OrderedDict[tuple[str, str], StoredResponse] = OrderedDict()

    def put(self, tenant: str, response_id: str, messages: Sequence[Message], body: bytes) -> None:
        size = ENTRY_BYTES + len(body) + len(repr(messages))
        if size > self._capacity:
            return
        self._entries[tenant, response_id] = StoredResponse(messages, body, size)
        self._size += size
        while self._size > self._capacity:
            _, evicted = self._entries.popitem(last=False)
            self._size -= evicted.size

    def get(self, tenant: str, response_id: str, param: str) -> StoredResponse:
        key = (tenant, response_id)
        if key not in self._entries:
            raise self._not_found(response_id, param)
        self._entries.move_to_end(key)
        return self._entries[key]

    def _not_found(self, response_id: str, param: str) -> RequestError:
        reason = "Only recent ones are kept, in memory"
        if not self._capacity:
            reason = "This server keeps none"
        return RequestError(
            f"The response {quoted(response_id)} is not stored. {reason}; "
            "send the whole conversation.",
            param,
            code="previous_response_not_found",
            status=404,
        )
