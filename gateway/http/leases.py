"""Finds the model that a request names, and keeps it loaded until the response has been sent."""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from functools import partial
from typing import TypeVar

from gateway.catalog.catalog import GENERATING, Entry
from gateway.catalog.model import EmbeddingModel, LoadedModel, Model, ResidentModel
from gateway.errors import RequestError
from gateway.http.connection import Connection
from gateway.http.request_log import LogEntry
from gateway.http.services import Services
from gateway.requests.timings import Timings

ModelT = TypeVar("ModelT", Model, EmbeddingModel)


class ModelLeases:
    def __init__(
        self,
        services: Services,
        connection: Connection,
        after_response: AsyncExitStack,
        log_entry: LogEntry,
        timings: Timings,
        *,
        is_from_another_site: bool,
    ) -> None:
        self.catalog = services.catalog
        self._loaded_models = services.loaded_models
        self._connection = connection
        self._after_response = after_response
        self._log_entry = log_entry
        self._timings = timings
        self._is_from_another_site = is_from_another_site
        self._keep_alive: float | None = None

    async def offered(self) -> Sequence[Entry]:
        await self._loaded_models.discover()
        return list(self.catalog.entries)

    async def find(self, name: str | None, kinds: Sequence[str] = GENERATING) -> Entry:
        return await self._look_up(name, kinds, partial(self.catalog.find, name, kinds))

    async def find_translator(self, name: str | None) -> Entry:
        self._refuse_other_sites()  # even to read a model's languages takes work
        return await self._look_up(name, GENERATING, partial(self.catalog.translator, name))

    def resident(self) -> Sequence[ResidentModel]:
        return self._loaded_models.resident()

    def keep_loaded_for(self, seconds: float | None) -> None:
        self._keep_alive = seconds

    async def unload(self, entry: Entry) -> None:
        self._log_entry.model = entry.name
        await self._loaded_models.unload_when_idle(entry)

    async def for_generation(self, name: str | None) -> Model:
        return await self._lease(await self.find(name), Model, GENERATING)

    async def for_translation(self, name: str | None) -> Model:
        return await self._lease(await self.find_translator(name), Model, GENERATING)

    async def for_embedding(self, name: str | None) -> EmbeddingModel:
        kinds = ["embedding"]
        return await self._lease(await self.find(name, kinds), EmbeddingModel, kinds)

    async def for_reranking(self, name: str | None) -> EmbeddingModel:
        kinds = ["rerank"]
        return await self._lease(await self.find(name, kinds), EmbeddingModel, kinds)

    async def _look_up(
        self, name: str | None, kinds: Sequence[str], find: Callable[[], Entry]
    ) -> Entry:
        if self.catalog.knows(name, kinds):
            return find()
        await self._loaded_models.discover()
        return await asyncio.to_thread(find)  # a 404's advice lists the stores' folders

    def _refuse_other_sites(self) -> None:
        if self._is_from_another_site:
            problem = "A page of another site cannot use a model; see --allow-origin."
            raise RequestError(problem, status=403)

    async def _lease(self, entry: Entry, model_type: type[ModelT], kinds: Sequence[str]) -> ModelT:
        self._refuse_other_sites()
        self._log_entry.model = entry.name
        asked_at = time.perf_counter()
        if self._loaded_models.is_ready(entry):
            model = await self._hold(entry)
        else:
            self._log_entry.waits_for_model = True
            model = await self._connection.while_open(self._hold(entry))
            self._log_entry.waits_for_model = False
        self._timings.load += time.perf_counter() - asked_at
        # Until a model has been loaded, its kind is only a guess.
        self.catalog.check_kind(entry, kinds)
        assert isinstance(model, model_type)
        return model

    async def _hold(self, entry: Entry) -> LoadedModel:
        lease = self._loaded_models.using(entry, self._keep_alive)
        return await self._after_response.enter_async_context(lease)
