"""Tells when a request's client has left, since the server does not cancel its endpoint."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

from starlette.requests import ClientDisconnect
from starlette.types import Message, Receive

from gateway.engine.engine import Engine

ResultT = TypeVar("ResultT")


class Connection:
    """After the body, one task alone listens to the server, which may tell only one listener."""

    def __init__(self, receive: Receive, engine: Engine) -> None:
        self._receive = receive
        self._engine = engine
        self._watcher: asyncio.Task[None] | None = None

    async def receive(self) -> Message:
        """In place of the server's."""
        if self._watcher:
            await asyncio.shield(self._watcher)
            return {"type": "http.disconnect"}
        message = await self._receive()
        if message["type"] == "http.request" and not message.get("more_body"):
            self._watch()
        return message

    def check_open(self) -> None:
        if self._watcher and self._watcher.done():
            raise ClientDisconnect

    async def while_open(self, work: Coroutine[None, None, ResultT]) -> ResultT:
        """Cancels the work if the client leaves or the server stops."""
        working = asyncio.create_task(work)
        try:
            return await self.wait_for(working)
        finally:
            await cancel_and_wait(working)

    async def wait_for(self, work: asyncio.Task[ResultT]) -> ResultT:
        """Raises if the client leaves or the server stops. A body that is still unread is lost."""
        ends: list[asyncio.Future[Any]] = [work, self._watch(), self._engine.stopped]
        await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
        self.check_open()
        if not work.done():
            self._engine.check_running()
        return work.result()

    def close(self) -> None:
        if self._watcher:
            self._watcher.cancel()

    def _watch(self) -> asyncio.Task[None]:
        if self._watcher is None:
            self._watcher = asyncio.create_task(self._wait_for_disconnect())
        return self._watcher

    async def _wait_for_disconnect(self) -> None:
        while True:
            message = await self._receive()
            if message["type"] == "http.disconnect":
                return


async def cancel_and_wait(task: asyncio.Task[ResultT]) -> None:
    """So that the task has let go of all that it holds before its request is logged."""
    if task.cancel():
        await asyncio.wait([task])
    if not task.cancelled():
        task.exception()  # asyncio would log one that nobody has read
