"""Earlier responses and their items. They are in memory, bounded, and private to a key."""

import threading
from collections import Counter, OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from gateway.dialects.openai.responses.stored_item import StoredItem
from gateway.errors import RequestError, quoted

# What each costs in memory, beyond its JSON.
ENTRY_BYTES = 1024
ITEM_BYTES = 512
POINTER_BYTES = 8


@dataclass(frozen=True)
class StoredResponse:
    input: Sequence[StoredItem]  # with all that came before it in the conversation
    output: Sequence[StoredItem]
    body: bytes

    @property
    def items(self) -> list[StoredItem]:
        return [*self.input, *self.output]

    @property
    def size(self) -> int:
        """Without its items, which other responses may share."""
        return ENTRY_BYTES + len(self.body) + POINTER_BYTES * (len(self.input) + len(self.output))


class ResponseStore:
    """The least recently used response makes room. An item stays while any response holds it."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._lock = threading.RLock()  # a response is stored by the thread that wrote it
        self._size = 0
        self._responses: OrderedDict[tuple[str, str], StoredResponse] = OrderedDict()
        # Clients choose ids too, so an id may have several items. Each has its count of holders.
        self._items: dict[tuple[str, str], Counter[StoredItem]] = {}

    def put(self, tenant: str, response_id: str, response: StoredResponse) -> bool:
        """Returns whether it fits."""
        if self._excess(response) > 0:
            return False
        with self._lock:
            self._add(tenant, response_id, response)
            while self._size > self._capacity:
                self._remove(*next(iter(self._responses)))
        return True

    def with_pictures_that_fit(self, response: StoredResponse) -> StoredResponse:
        """The oldest go first."""
        excess = self._excess(response)
        lighter: dict[StoredItem, StoredItem] = {}
        for item in dict.fromkeys(response.input):
            if excess <= 0:
                break
            lighter[item] = item.without_pictures()
            excess -= _size(item) - _size(lighter[item])
        return replace(response, input=[lighter.get(item, item) for item in response.input])

    def get(self, tenant: str, response_id: str, param: str) -> StoredResponse:
        key = (tenant, response_id)
        with self._lock:
            if key not in self._responses:
                raise self._not_found(response_id, param)
            self._responses.move_to_end(key)
            return self._responses[key]

    def find_item(self, tenant: str, item_id: str) -> StoredItem | None:
        """The oldest of that id, so that a reference keeps its meaning."""
        with self._lock:
            return next(iter(self._items.get((tenant, item_id), ())), None)

    def delete(self, tenant: str, response_id: str) -> None:
        with self._lock:
            self.get(tenant, response_id, "response_id")
            self._remove(tenant, response_id)

    def _excess(self, response: StoredResponse) -> int:
        return response.size + sum(map(_size, set(response.items))) - self._capacity

    def _add(self, tenant: str, response_id: str, response: StoredResponse) -> None:
        self._responses[tenant, response_id] = response
        self._size += response.size
        for item in response.items:
            holders = self._items.setdefault((tenant, item.id), Counter())
            if item not in holders:
                self._size += _size(item)
            holders[item] += 1

    def _remove(self, tenant: str, response_id: str) -> None:
        response = self._responses.pop((tenant, response_id))
        self._size -= response.size
        for item in response.items:
            holders = self._items[tenant, item.id]
            holders[item] -= 1
            if holders[item] == 0:
                del holders[item]
                self._size -= _size(item)
            if not holders:
                del self._items[tenant, item.id]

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


def _size(item: StoredItem) -> int:
    return ITEM_BYTES + len(item.id) + len(item.json)
