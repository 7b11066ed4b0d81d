"""Which models are in memory. All of this runs on the event loop; the loading runs beside it."""

import asyncio
import logging
import math
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from itertools import count

from backends.checkpoint.checkpoint import Checkpoint
from backends.protocol import LoadError
from gateway.catalog.catalog import Catalog, Entry
from gateway.catalog.failed_load import FailedLoad
from gateway.catalog.load import Load
from gateway.catalog.model import LoadedModel, Model, ResidentModel
from gateway.engine.engine import Engine

log = logging.getLogger(__name__)


class LoadedModels:
    def __init__(self, catalog: Catalog, engine: Engine) -> None:
        self._catalog = catalog
        self._engine = engine
        self._loads: dict[Entry, Load] = {}  # until each has ended, and its waiters know
        self._numbers = count()
        self._scan: asyncio.Task[None] | None = None
        self._opening = asyncio.Lock()
        self._moving_weights = asyncio.Lock()  # never held while a request is waited for
        self._changed = asyncio.Event()

    @property
    def current_load(self) -> Load | None:
        """The one that reads weights, or else the oldest."""
        loads = self._loads.values()
        return min(loads, key=lambda load: load.step != "reading_weights", default=None)

    def is_ready(self, entry: Entry) -> bool:
        """Whether a request can use it without waiting."""
        is_barred = any(load.bars(entry) for load in self._loads.values())
        return entry.model is not None and not is_barred

    @asynccontextmanager
    async def using(
        self, entry: Entry, keep_alive: float | None = None
    ) -> AsyncIterator[LoadedModel]:
        """The model stays loaded for as long as this lasts. `keep_alive` overrides the setting."""
        await self._await_turn(entry)
        assert entry.model
        lease = next(self._numbers)
        entry.leases.add(lease)
        entry.keep_alive = keep_alive
        try:
            yield entry.model
        finally:
            entry.leases.remove(lease)
            entry.last_used = time.monotonic()
            self._note_change()

    async def discover(self) -> None:
        """All who ask during one scan of the hub's cache share it."""
        if not self._catalog.settings.on_demand:
            return
        if self._scan is None or self._scan.done():
            self._scan = asyncio.create_task(asyncio.to_thread(self._catalog.discover))
        await asyncio.shield(self._scan)

    def resident(self) -> list[ResidentModel]:
        return [
            ResidentModel(entry.name, entry.size, entry.model.context, self._unloads_in(entry))
            for entry in self._catalog.entries
            if entry.model
        ]

    async def expire(self) -> None:
        interval = min((self._catalog.settings.keep_alive or math.inf) / 4, 1)
        while True:
            await asyncio.sleep(interval)
            await self._unload_expired()

    async def unload_when_idle(self, entry: Entry) -> None:
        if entry.model:
            entry.keep_alive = 0
            await self._unload_expired()

    async def _unload_expired(self) -> None:
        async with self._moving_weights:
            for entry in self._unloadable():
                if not self._is_busy(entry) and self._unloads_in(entry) == 0:
                    await self._unload([entry])

    def _unloads_in(self, entry: Entry) -> float | None:
        keep_alive = entry.keep_alive
        if keep_alive is None:
            keep_alive = self._catalog.settings.keep_alive or math.inf
        if keep_alive == math.inf or not entry.loader:
            return None
        if entry.leases:
            return keep_alive
        return max(entry.last_used + keep_alive - time.monotonic(), 0)

    def _unloadable(self) -> list[Entry]:
        return [entry for entry in self._catalog.entries if entry.model and entry.loader]

    def _is_busy(self, entry: Entry) -> bool:
        return bool(entry.leases) or entry in self._loads

    def _note_change(self) -> None:
        """Wakes those who wait now, and no others."""
        self._changed.set()
        self._changed = asyncio.Event()

    async def _await_turn(self, entry: Entry) -> None:
        while not self.is_ready(entry):
            if entry.model:
                await self._changed.wait()
                continue
            await self._await_load(entry)
            if entry.model:
                return  # even if it is barred: whoever waited for a load gets the use of it

    async def _await_load(self, entry: Entry) -> None:
        load = self._loads.get(entry)
        if load is None or load.task.done():
            load = self._begin_load(entry)
        load.waiters += 1
        try:
            await asyncio.wait([load.task])
            load.task.result()
        except LoadError as fault:
            raise entry.unavailable(fault) from None
        finally:
            load.waiters -= 1
            self._end_if_over(entry, load)

    def _begin_load(self, entry: Entry) -> Load:
        load = Load(entry.name, next(self._numbers))
        load.task = asyncio.create_task(self._load(entry, load))
        load.task.add_done_callback(_log_failure)
        load.task.add_done_callback(lambda _: self._end_if_over(entry, load))
        self._loads[entry] = load
        return load

    def _end_if_over(self, entry: Entry, load: Load) -> None:
        if load.task.done() and not load.waiters and self._loads.get(entry) is load:
            del self._loads[entry]
        self._note_change()

    async def _load(self, entry: Entry, load: Load) -> None:
        """If its clients leave, it goes on for their next try, but only where there is room."""
        log.info("Loading %s", entry.name)
        entry.keep_alive = None
        checkpoint = await self._open(entry)
        load.step = "making_room"
        try:
            while True:
                async with self._moving_weights:
                    self._choose_victims(load, entry)
                    if load.victims and not load.waiters:
                        log.info("Nobody waits for %s any more, so it is not loaded", entry.name)
                        return
                    if load.victims and entry.failed_load:
                        entry.failed_load.raise_if_it_would_recur(checkpoint)
                    if self._may_evict(load):
                        await self._replace(load, entry, checkpoint)
                        return
                await self._changed.wait()
        finally:
            load.victims = ()

    def _choose_victims(self, load: Load, entry: Entry) -> None:
        before = set(load.victims)
        load.choose_victims(self._unloadable(), self._excess(entry), self._is_busy)
        if set(load.victims) != before:
            self._note_change()

    def _may_evict(self, load: Load) -> bool:
        """What an older load is draining is left to it, or a large model might never get room."""
        older = [other for other in self._loads.values() if other.number < load.number]
        is_claimed = any(other.bars(victim) for other in older for victim in load.victims)
        return not (is_claimed or any(map(self._is_busy, load.victims)))

    def _excess(self, entry: Entry) -> int:
        """By how much the budget would be passed."""
        budget = self._catalog.model_memory
        if entry.model or not budget:
            return 0
        return entry.size + sum(other.size for other in self._unloadable()) - budget

    async def _replace(self, load: Load, entry: Entry, checkpoint: Checkpoint) -> None:
        """Some faults show only as the weights are read. Then the victims get their room back."""
        victims = load.victims
        await self._unload(victims)
        load.step = "reading_weights"
        try:
            await self._build(entry, checkpoint)
        except LoadError as fault:
            if not victims:
                raise
            message = str(fault)  # the exception would keep the half-built model in memory
        else:
            log.info("Loaded %s in %.1f s", entry.name, load.seconds)
            return
        entry.failed_load = FailedLoad.of(checkpoint, message)
        await asyncio.to_thread(self._catalog.hardware.release_memory)
        for victim in victims:
            await self._restore(victim)
        raise LoadError(message)

    async def _restore(self, entry: Entry) -> None:
        try:
            await self._build(entry, await self._open(entry))
            log.info("Loaded %s again", entry.name)
        except LoadError as fault:
            log.error("%s", fault)

    async def _open(self, entry: Entry) -> Checkpoint:
        async with self._opening:
            return await asyncio.to_thread(self._catalog.open, entry)

    async def _build(self, entry: Entry, checkpoint: Checkpoint) -> None:
        if entry.model:
            return  # it was restored while its own load waited
        model = await asyncio.to_thread(self._catalog.build, entry, checkpoint)
        entry.model = model
        entry.failed_load = None
        entry.kind = model.kind
        entry.last_used = time.monotonic()

    async def _unload(self, entries: Sequence[Entry]) -> None:
        """All go out of reach at once, so that none gets a user while another is freed."""
        if not entries:
            return
        models = [entry.model for entry in entries]
        for entry in entries:
            entry.model = None
        self._note_change()
        while models:
            await self._forget(models.pop())
        await asyncio.to_thread(self._catalog.hardware.release_memory)
        for entry in entries:
            log.info("Unloaded %s", entry.name)

    async def _forget(self, model: LoadedModel | None) -> None:
        if isinstance(model, Model):
            for backend in model.backends:
                await self._engine.forget(backend)


def _log_failure(load: asyncio.Task[None]) -> None:
    if not load.cancelled() and (fault := load.exception()):
        log.error("%s", fault)
