"""Which models are in memory. All of this runs on the event loop; the loading runs beside it."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from backends.protocol import LoadError
from gateway.catalog.catalog import Catalog, Entry
from gateway.catalog.model import Loaded, Model
from gateway.engine.engine import Engine
from gateway.errors import RequestError

log = logging.getLogger(__name__)


class LoadedModels:
    def __init__(self, catalog: Catalog, engine: Engine) -> None:
        self._catalog, self._engine = catalog, engine
        self._door = asyncio.Lock()  # models come and go one at a time, in the order of asking
        self._released = asyncio.Event()

    @asynccontextmanager
    async def using(self, entry: Entry) -> AsyncIterator[Loaded]:
        """The model stays loaded for as long as this lasts."""
        if entry.model is None or entry.leaving:
            async with self._door:
                if entry.model is None:
                    await self._load(entry)
        assert entry.model
        entry.users += 1
        try:
            yield entry.model
        finally:
            entry.users -= 1
            entry.last_used = time.monotonic()
            self._released.set()

    async def expire(self, keep_alive: float) -> None:
        while True:
            await asyncio.sleep(min(keep_alive / 4, 1))
            async with self._door:
                for entry in self._resident():
                    if not entry.users and time.monotonic() - entry.last_used > keep_alive:
                        await self._unload(entry)

    def _resident(self) -> list[Entry]:
        return [entry for entry in self._catalog.entries if entry.model and entry.loader]

    async def _load(self, entry: Entry) -> None:
        catalog, loader = self._catalog, entry.loader
        assert loader
        try:
            checkpoint = await asyncio.to_thread(loader.open)
            entry.size = loader.size(
                checkpoint, catalog.model_memory or catalog.hardware.free_memory()
            )
            while (
                catalog.model_memory
                and entry.size + sum(e.size for e in self._resident()) > catalog.model_memory
            ):
                await self._unload(min(self._resident(), key=lambda e: (e.users > 0, e.last_used)))
            loader.size(checkpoint, catalog.hardware.free_memory())
            model = await asyncio.to_thread(loader.build, checkpoint)
            entry.model, entry.kind = loader.fitted(model, catalog.budget.memory), model.kind
        except LoadError as fault:
            log.error("%s", fault)
            raise RequestError(str(fault), "model", code="model_not_loaded") from None
        log.info("Loaded %s", entry.name)

    async def _unload(self, entry: Entry) -> None:
        entry.leaving = True  # new requests wait at the door, or a busy model would never leave
        try:
            while entry.users:
                self._released.clear()
                await self._released.wait()
            if isinstance(entry.model, Model):
                await self._engine.forget(entry.model.backend)
            entry.model = None
        finally:
            entry.leaving = False
        await asyncio.to_thread(self._catalog.hardware.release_memory)
        log.info("Unloaded %s", entry.name)
