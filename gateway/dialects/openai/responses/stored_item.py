"""An item of a conversation, in the form in which the store keeps it."""

import secrets
from dataclasses import dataclass
from typing import Self

import pydantic_core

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
        parts = {
            name: _without_pictures(item[name]) for name in ("content", "output") & item.keys()
        }
        return cls(item_id, pydantic_core.to_json(item | parts, inf_nan_mode="null"))

    def read(self) -> JsonObject:
        item: JsonObject = pydantic_core.from_json(self.json)
        return item


def _without_pictures(parts: object) -> object:
    """No model here reads their bytes, and a few screenshots would fill the store."""
    match parts:
        case list():
            return [_without_pictures(part) for part in parts]
        case {"type": str(kind), "image_url": str(url), **others} if kind in PICTURE_TYPES:
            if url.startswith("data:"):
                return {"type": kind, "image_url": None, **others}
    return parts
