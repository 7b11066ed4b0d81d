"""The life of a streamed reply, which is never silent for long.

Clients drop a stream that sends no real event, so one is sent while a model loads, while a prompt
is read, and while text is held back. Once the stream is open, a failure is an event too.
"""

import asyncio
import logging
import time
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing
from typing import Generic

from starlette.requests import ClientDisconnect

from gateway.dialects.shared.errors import Fault
from gateway.dialects.shared.schema import JsonObject
from gateway.dialects.shared.stream_encoder import StreamEncoder
from gateway.engine.engine import Engine
from gateway.errors import GenerationError, RequestError
from gateway.http.framing import WIRE_FORMATS
from gateway.http.request_log import CLIENT_LEFT, LogEntry
from gateway.requests.events import Event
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
        engine: Engine,
        events_of: Callable[[Plan[InputT_co]], AsyncGenerator[Event | None]],
        log_entry: LogEntry,
    ) -> None:
        self.wire_format = WIRE_FORMATS[encoder.framing]
        self._planning = planning
        self._encoder = encoder
        self._engine = engine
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
                yield self._write(encoder.keep_alive())
                await asyncio.wait([self._planning], timeout=KEEP_ALIVE_SECONDS)
            plan = self._planning.result()
            if chunks := encoder.start(plan):
                yield self._write(chunks)
            async with aclosing(self._events_of(plan)) as events:
                async for event in events:
                    if chunks := self._encode(event):
                        yield self._write(chunks)
            yield self._end()
        except ClientDisconnect:
            return
        except (RequestError, GenerationError) as fault:
            yield self._fail(fault)
        except Exception:
            log.exception("A stream failed")
            yield self._fail(GenerationError("The stream met an internal error."))

    def _end(self) -> bytes:
        """A client may hang up as soon as it has read this, so the status is settled first."""
        chunks = self._encoder.end()
        self._log_entry.stream_status = 200
        return self._write(chunks) + self.wire_format.after_success

    def _fail(self, fault: Fault) -> bytes:
        self._log_entry.stream_status = fault.status
        return self._write(self._encoder.fail(fault))

    def _encode(self, event: Event | None) -> Sequence[JsonObject]:
        if event is not None and (chunks := self._encoder.encode(event)):
            return chunks
        if time.monotonic() - self._written_at >= KEEP_ALIVE_SECONDS:
            return self._encoder.keep_alive()
        return ()

    def _write(self, chunks: Sequence[JsonObject]) -> bytes:
        self._written_at = time.monotonic()
        return self.wire_format.frames(chunks)
