"""Requests on a connection each, with as little work as a client can do."""

import asyncio
import json
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

SMALL_WINDOW = 4096  # bytes


class Request(NamedTuple):
    path: str
    body: dict[str, Any] | bytes | None = None
    method: str = ""  # by default, GET or POST
    headers: str = ""

    def encoded(self) -> bytes:
        body = json.dumps(self.body).encode() if isinstance(self.body, dict) else self.body or b""
        method = self.method or ("POST" if body else "GET")
        head = f"{method} {self.path} HTTP/1.1\r\nHost: localhost\r\n{self.headers}"
        head += "Connection: close\r\n"
        return f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body


class Reply(NamedTuple):
    status: int
    body: bytes

    def json(self) -> Any:
        return json.loads(self.body)


@dataclass(frozen=True)
class Client:
    port: int

    @asynccontextmanager
    async def begin(self, request: Request, *, reads: bool = True) -> AsyncIterator[socket.socket]:
        loop = asyncio.get_running_loop()
        with socket.socket() as connection:
            connection.setblocking(False)
            if not reads:
                connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, SMALL_WINDOW)
            await loop.sock_connect(connection, ("127.0.0.1", self.port))
            await loop.sock_sendall(connection, request.encoded())
            yield connection

    async def send(self, request: Request) -> Reply:
        received = bytearray()
        async with self.begin(request) as connection:
            while piece := await asyncio.get_running_loop().sock_recv(connection, 2**16):
                received += piece
        head, _, body = bytes(received).partition(b"\r\n\r\n")
        if b"transfer-encoding: chunked" in head:
            body = b"".join(body.split(b"\r\n")[1::2])  # no event has a carriage return
        return Reply(int(head[9:12]), body)

    async def status(self) -> Any:
        return (await self.send(Request("/status"))).json()
