"""An item of a conversation, in the form in which the store keeps it."""

import secrets
from dataclasses import dataclass
from typing import Self

import pydantic_core

from gateway.dialects.shared.json_bytes import json_bytes
from gateway.dialects.shared.schema import JsonObject

PICTURE_TYPES = ("input_image", "computer_screenshot")


@dataclass(frozen=True, eq=False)  # the store counts the holders of each object
class StoredItem:
    id: str
    json: bytes  # as it was sent, so it may have no id

    @classmethod
    def of(cls, item: JsonObject) -> Self:
        item_id = item.get("id")
        if not (item_id and isinstance(item_id, str)):
            prefix = "msg_" if "role" in item else "item_"
            item_id = prefix + secrets.token_hex(12)
        return cls(item_id, json_bytes(item))

    def without_pictures(self) -> "StoredItem":
        """Itself if it has none, so that responses go on sharing it."""
        if b'"data:' not in self.json:
            return self
        item = self.read()
        parts = {
            name: _without_pictures(item[name]) for name in ("content", "output") & item.keys()
        }
        lighter = item | parts
        return self if lighter == item else StoredItem(self.id, pydantic_core.to_json(lighter))

    def read(self) -> JsonObject:
        item: JsonObject = pydantic_core.from_json(self.json)
        return item


def _without_pictures(parts: object) -> object:
    match parts:
        case list():
            return [_without_pictures(part) for part in parts]
        case {"type": str(kind), "image_url": str(url), **others} if kind in PICTURE_TYPES:
            if url.startswith("data:"):
                return {"type": kind, "image_url": None, **others}
    return parts
