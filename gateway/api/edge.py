"""What every request passes first and last: the caller's checks, CORS, its id, its log line."""

import asyncio
import logging
import re
import secrets
import time
from dataclasses import asdict, dataclass

from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from gateway.api.access import Gate
from gateway.api.errors import error_response
from gateway.api.metrics import Metrics
from gateway.errors import RequestError

log = logging.getLogger(__name__)

PLAIN_ID = re.compile(r"[\w.:-]{1,128}", re.ASCII)
PREFLIGHT = {"access-control-allow-methods": "GET, POST, OPTIONS", "access-control-max-age": "600"}
CLIENT_LEFT = 499  # nobody reads it, but the log shows it


@dataclass
class Record:
    """What is logged of a request. No field holds text that a client chose freely."""

    id: str
    method: str
    route: str = "-"
    status: int = CLIENT_LEFT
    model: str = "-"
    prompt_tokens: int = 0
    cached_tokens: int = 0
    completion_tokens: int = 0
    seconds: float = 0.0


class Edge:
    def __init__(self, app: ASGIApp, gate: Gate, metrics: Metrics) -> None:
        self._app, self._gate, self._metrics = app, gate, metrics
        self._turnstile = asyncio.Lock()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        headers, began = Headers(scope=scope), time.perf_counter()
        given = headers.get("x-request-id", "")
        record = Record(
            given if PLAIN_ID.fullmatch(given) else f"req_{secrets.token_hex(8)}", scope["method"]
        )
        scope["stateroom.record"] = record
        added = {"x-request-id": record.id, "vary": "Origin", "x-content-type-options": "nosniff"}
        started = False

        async def send_with_headers(message: Message) -> None:
            nonlocal started
            if message["type"] == "http.response.start":
                started, record.status = True, message["status"]
                MutableHeaders(scope=message).update(added)
            await send(message)

        try:
            if scope["path"] != "/health":
                # A crowd comes in one by one, so that streams and /health get their turns between.
                async with self._turnstile:
                    await asyncio.sleep(0)
            self._gate.check_caller(headers)
            await self._for_allowed_caller(scope, headers, added)(scope, receive, send_with_headers)
        except Exception as fault:
            if not isinstance(fault, RequestError):
                log.exception("Request %s met an internal error", record.id)
            if not started:
                response = await error_response(Request(scope), fault)
                await response(scope, receive, send_with_headers)
        finally:
            record.seconds = round(time.perf_counter() - began, 3)
            self._metrics.requests.labels(record.route, record.status).inc()
            fields = asdict(record)
            log.info(
                "%s", " ".join(f"{k}={v}" for k, v in fields.items()), extra={"fields": fields}
            )

    def _for_allowed_caller(self, scope: Scope, headers: Headers, added: dict[str, str]) -> ASGIApp:
        if "origin" not in headers:
            return self._app
        added["access-control-allow-origin"] = headers["origin"]
        added["access-control-expose-headers"] = "x-request-id, retry-after"
        if scope["method"] != "OPTIONS":
            return self._app
        asked = headers.get("access-control-request-headers", "")
        allowed = {
            "access-control-allow-headers": asked,
            "access-control-allow-private-network": "true",
        }
        return Response(status_code=204, headers=PREFLIGHT | allowed)
