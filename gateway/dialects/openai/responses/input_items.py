"""A page of the items that a stored response was given."""

from collections.abc import Mapping, Sequence
from typing import Literal

from pydantic import Field

from gateway.dialects.openai.responses.history import item_type
from gateway.dialects.openai.responses.stored_item import StoredItem
from gateway.dialects.shared.schema import JsonObject, Schema, validate
from gateway.errors import RequestError, quoted


class PageQuery(Schema):
    order: Literal["asc", "desc"] = "desc"
    limit: int = Field(20, ge=1, le=100, strict=False)  # a query has only text
    after: str = ""
    before: str = ""


def encode_page(items: Sequence[StoredItem], query_params: Mapping[str, str]) -> JsonObject:
    query = validate(PageQuery, dict(query_params))
    ordered = list(items if query.order == "asc" else reversed(items))
    ids = _distinct_ids(items)
    if query.order == "desc":
        ids.reverse()
    start = _position(ids, query.after, "after") + 1 if query.after else 0
    stop = _position(ids, query.before, "before") if query.before else len(ids)
    page = range(start, stop)[: query.limit]
    return {
        "object": "list",
        "data": [_encode_item(ordered[index].read(), ids[index]) for index in page],
        "first_id": ids[page[0]] if page else None,
        "last_id": ids[page[-1]] if page else None,
        "has_more": start + len(page) < stop,
    }


def _distinct_ids(items: Sequence[StoredItem]) -> list[str]:
    """An id is the cursor, so one that a client used again gets the item's position too."""
    seen = set()
    ids = []
    for index, item in enumerate(items):
        ids.append(f"{item.id}_{index}" if item.id in seen else item.id)
        seen.add(item.id)
    return ids


def _position(ids: list[str], item_id: str, param: str) -> int:
    if item_id not in ids:
        raise RequestError(f"{param}: this response has no input item {quoted(item_id)}.", param)
    return ids.index(item_id)


def _encode_item(item: JsonObject, item_id: str) -> JsonObject:
    """A request may leave out fields that a listed item always has."""
    encoded = {"status": "completed", **item, "type": item_type(item), "id": item_id}
    text = item.get("content")
    if encoded["type"] == "message" and isinstance(text, str):
        part: JsonObject = {"type": "input_text", "text": text}
        if item.get("role") == "assistant":
            part |= {"type": "output_text", "annotations": [], "logprobs": []}
        encoded["content"] = [part]
    return encoded
