"""uvicorn's HTTP, with limits on what a connection may hold outside a request.

They come before any route or key: the size of a request's head, the time to send it, the number
of connections, and the time for which a reply may lie unread.
"""

import asyncio
import json
from collections import deque
from http import HTTPStatus
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle

from gateway.dialects.shared.errors import default_error
from gateway.errors import RequestError
from gateway.settings import Limits

BYTES_FOR_A_HEADER = 100  # what Python needs to hold one, however short it is
READ_AHEAD = 8  # pipelined requests

IdleConnections = dict["LimitedProtocol", None]  # the longest idle comes first


class LimitedProtocol(HttpToolsProtocol):
    def __init__(self, limits: Limits, idle: IdleConnections, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._limits = limits
        self._idle = idle
        self._held_bytes = 0  # of an unfinished head, or of a body's trailer
        self._pipelined_heads: deque[int] = deque()  # their sizes, the oldest first
        self._running: RequestResponseCycle | None = None
        self._is_within_head = False
        self._head_timer: asyncio.TimerHandle | None = None
        self._stall_timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._await_head()
        if len(self.connections) > self._limits.max_connections:
            next(iter(self._idle))._turn_away(503, "All of --max-connections are in use.")

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_awaiting_head()
        self._stop_watching_reader()
        # uvicorn tells only the latest request, which is not the running one in a pipeline.
        if self._running and not self._running.response_complete:
            self._running.disconnected = True
            self._running.message_event.set()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        """The parser keeps an unfinished header, so it is given only what there is room for."""
        limit = self._limits.max_header_size
        while data and not self.transport.is_closing():
            room = limit - self._held_bytes - sum(self._pipelined_heads)
            if room <= 0:
                problem = f"The headers are over the limit of {limit:d}"
                self._turn_away(431, f"{problem}, which --max-header-size sets.")
                return
            piece = data[:room]
            data = data[room:]
            self._held_bytes += len(piece)
            super().data_received(piece)

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._is_within_head = True

    def on_header(self, name: bytes, value: bytes) -> None:
        super().on_header(name, value)
        self._held_bytes += BYTES_FOR_A_HEADER

    def on_headers_complete(self) -> None:
        super().on_headers_complete()
        self._is_within_head = False
        self._stop_awaiting_head()
        self._held_bytes = 0
        if self.pipeline:
            sizes = (len(name) + len(value) + BYTES_FOR_A_HEADER for name, value in self.headers)
            self._pipelined_heads.append(len(self.url) + BYTES_FOR_A_HEADER + sum(sizes))
        if 0 < len(self.pipeline) <= READ_AHEAD:
            self.flow.resume_reading()  # or nobody would see the client leave

    def on_body(self, body: bytes) -> None:
        super().on_body(body)
        self._held_bytes = 0

    def on_response_complete(self) -> None:
        has_next_request = bool(self.pipeline)
        if has_next_request:
            self._pipelined_heads.popleft()
        super().on_response_complete()
        if self.transport.is_closing():
            self._watch_reader()
        elif not has_next_request:
            self._await_head()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._watch_reader()

    def timeout_keep_alive_handler(self) -> None:
        super().timeout_keep_alive_handler()
        self._watch_reader()

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        self._running = cycle
        super()._start_asgi_task(cycle, app)

    def _await_head(self) -> None:
        message = "The headers did not arrive within --header-timeout."
        self._stop_awaiting_head()
        self._idle[self] = None
        self._head_timer = self.loop.call_later(
            self._limits.header_timeout, self._turn_away, 408, message
        )

    def _stop_awaiting_head(self) -> None:
        self._idle.pop(self, None)
        if self._head_timer:
            self._head_timer.cancel()

    def _turn_away(self, status: int, message: str) -> None:
        """Only a client that has begun a request, and has no other reply coming, is told why."""
        self._stop_awaiting_head()
        if self.transport.is_closing():
            return
        is_replying = self.cycle is not None and not self.cycle.response_complete
        if self._is_within_head and not is_replying:
            self.transport.write(_refusal(status, message))
        self.transport.close()
        self._watch_reader()

    def _watch_reader(self) -> None:
        """Even a closed transport keeps what it has not sent, for as long as the client likes."""
        self._stop_watching_reader()
        if unsent := self.transport.get_write_buffer_size():
            timeout = self._limits.stall_timeout
            self._stall_timer = self.loop.call_later(timeout, self._drop_if_stalled, unsent)

    def _stop_watching_reader(self) -> None:
        if self._stall_timer:
            self._stall_timer.cancel()

    def _drop_if_stalled(self, unsent_before: int) -> None:
        if self.transport.get_write_buffer_size() == unsent_before:
            self.transport.abort()
        else:
            self._watch_reader()


def _refusal(status: int, message: str) -> bytes:
    body = json.dumps(default_error(RequestError(message, status=status)))
    lines = [
        f"HTTP/1.1 {status} {HTTPStatus(status).phrase}",
        "content-type: application/json",
        f"content-length: {len(body)}",
        "connection: close",
        "",
        body,
    ]
    return "\r\n".join(lines).encode()
