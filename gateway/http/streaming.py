"""The life of a streamed reply, which is never silent for long.

Clients drop a stream that sends no real event, so one is sent while a model loads, while a prompt
is read, and while text is held back. Once the stream is open, a failure is an event too.
"""

import asyncio
import logging
import time
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing
from functools import partial
from typing import Generic

from starlette.requests import ClientDisconnect

from gateway.dialects.shared.errors import Fault
from gateway.dialects.shared.schema import JsonObject
from gateway.dialects.shared.stream_encoder import StreamEncoder
from gateway.errors import GenerationError, RequestError
from gateway.http.framing import WIRE_FORMATS
from gateway.http.request_log import CLIENT_LEFT, LogEntry
from gateway.http.services import Services
from gateway.requests.events import Event, is_large
from gateway.requests.plan import Plan
from gateway.requests.request import InputT_co

log = logging.getLogger(__name__)

HOLD_STATUS_SECONDS = 5.0  # in a load that is longer, a stream opens before its plan
KEEP_ALIVE_SECONDS = 3.0


class ReplyStream(Generic[InputT_co]):
    def __init__(
        self,
        planning: asyncio.Future[Plan[InputT_co]],
        encoder: StreamEncoder[InputT_co],
        services: Services,
        events_of: Callable[[Plan[InputT_co]], AsyncGenerator[Event | None]],
        log_entry: LogEntry,
    ) -> None:
        self.wire_format = WIRE_FORMATS[encoder.framing]
        self._planning = planning
        self._encoder = encoder
        self._engine = services.engine
        self._threads = services.stream_threads
        self._events_of = events_of
        self._log_entry = log_entry
        self._written_at = time.monotonic()

    async def hold_status(self) -> None:
        """Raises the fault of a request that is refused. Only a load is not waited for."""
        while not self._planning.done():
            await asyncio.wait([self._planning], timeout=HOLD_STATUS_SECONDS)
            if self._log_entry.waits_for_model:
                break
        if self._planning.done():
            self._planning.result()
        self._log_entry.stream_status = CLIENT_LEFT  # until the stream has come to an end

    async def writes(self) -> AsyncGenerator[bytes]:
        encoder = self._encoder
        try:
            while not self._planning.done():
                self._engine.check_running()
                yield await self._frames_off_loop(encoder.keep_alive)
                await asyncio.wait([self._planning], timeout=KEEP_ALIVE_SECONDS)
            plan = self._planning.result()
            if frames := await self._frames_off_loop(partial(encoder.start, plan)):
                yield frames
            async with aclosing(self._events_of(plan)) as events:
                async for event in events:
                    if frames := await self._frames_for(event):
                        yield frames
            yield await self._end()
        except ClientDisconnect:
            return
        except (RequestError, GenerationError) as fault:
            yield await self._fail(fault)
        except Exception:
            log.exception("A stream failed")
            yield await self._fail(GenerationError("The stream met an internal error."))

    async def _end(self) -> bytes:
        """A client may hang up as soon as it has read this, so the status is settled first."""
        frames = await self._frames_off_loop(self._encoder.end)
        self._log_entry.stream_status = 200
        return frames + self.wire_format.after_success

    async def _fail(self, fault: Fault) -> bytes:
        self._log_entry.stream_status = fault.status
        return await self._frames_off_loop(partial(self._encoder.fail, fault))

    async def _frames_for(self, event: Event | None) -> bytes:
        frames = b""
        if event is not None and is_large(event):
            frames = await self._frames_off_loop(partial(self._encoder.encode, event))
        elif event is not None:
            frames = self._frames(self._encoder.encode(event))
        if not frames and time.monotonic() - self._written_at >= KEEP_ALIVE_SECONDS:
            frames = await self._frames_off_loop(self._encoder.keep_alive)
        return frames

    async def _frames_off_loop(self, encode: Callable[[], Sequence[JsonObject]]) -> bytes:
        """For events that may repeat the request, or the whole reply so far."""
        loop = asyncio.get_running_loop()
        return await loop.run_in_executor(self._threads, lambda: self._frames(encode()))

    def _frames(self, chunks: Sequence[JsonObject]) -> bytes:
        if chunks:
            self._written_at = time.monotonic()
        return self.wire_format.frames(chunks)
