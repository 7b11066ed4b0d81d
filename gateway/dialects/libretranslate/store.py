"""Translated files, until they are fetched. They are in memory, bounded, and soon forgotten.

LibreTranslate's clients fetch a file with no key, so its id is the secret that guards it.
"""

import asyncio
import secrets
from dataclasses import dataclass

from gateway.errors import RequestError

LIFETIME = 30 * 60  # seconds, as in LibreTranslate
ENTRY_BYTES = 2048  # what each costs in memory, beyond its content


@dataclass(frozen=True)
class StoredFile:
    tenant: str
    name: str
    content: bytes

    @property
    def size(self) -> int:
        return ENTRY_BYTES + len(self.content)


class FileStore:
    """Room is made by the key that holds the most, so that none can crowd the others out."""

    def __init__(self, capacity: int, lifetime: float = LIFETIME) -> None:
        self._capacity = capacity
        self._lifetime = lifetime
        self._files: dict[str, StoredFile] = {}  # the oldest first
        self._expiries: dict[str, asyncio.TimerHandle] = {}
        self._sizes: dict[str, int] = {}  # by tenant

    def check_fits(self, size: int) -> None:
        if ENTRY_BYTES + size > self._capacity:
            limit = f"the limit of {self._capacity:d}, which --stored-files sets"
            raise RequestError(f"file is over {limit}.", "file", code="limit_exceeded", status=413)

    def put(self, file: StoredFile) -> str:
        """Returns its id."""
        self.check_fits(len(file.content))
        while sum(self._sizes.values()) + file.size > self._capacity:
            largest = max(self._sizes, key=self._sizes.__getitem__)
            self._remove(next(key for key, held in self._files.items() if held.tenant == largest))
        file_id = secrets.token_hex(16)
        self._files[file_id] = file
        self._sizes[file.tenant] = self._sizes.get(file.tenant, 0) + file.size
        loop = asyncio.get_running_loop()
        self._expiries[file_id] = loop.call_later(self._lifetime, self._remove, file_id)
        return file_id

    def get(self, file_id: str) -> StoredFile:
        if file_id not in self._files:
            kept = f"{self._lifetime / 60:g} minutes, or until newer ones need the room"
            raise RequestError(f"There is no such file. Files are kept for {kept}.", status=404)
        return self._files[file_id]

    def _remove(self, file_id: str) -> None:
        file = self._files.pop(file_id)
        self._sizes[file.tenant] -= file.size
        self._expiries.pop(file_id).cancel()
