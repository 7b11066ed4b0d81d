"""Tells when a request's client has left, since the server does not cancel its endpoint."""

import asyncio
from collections.abc import Coroutine
from typing import TypeVar

from starlette.requests import ClientDisconnect
from starlette.types import Message, Receive

ResultT = TypeVar("ResultT")


class Connection:
    """After the body, one task alone listens to the server, which may tell only one listener."""

    def __init__(self, receive: Receive) -> None:
        self._receive = receive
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
        """Cancels the work if the client leaves. A body that has not been read by now is lost."""
        watcher = self._watch()
        working = asyncio.create_task(work)
        try:
            await asyncio.wait([working, watcher], return_when=asyncio.FIRST_COMPLETED)
            self.check_open()
            return working.result()
        finally:
            await cancel_and_wait(working)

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
