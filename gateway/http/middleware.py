"""What every request passes first and last, whatever its path.

It gets an id, its host and origin are checked, any fault becomes an error response, and it is
counted and logged.
"""

import asyncio
import logging
import re
import secrets

from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from gateway.errors import RequestError
from gateway.http.access import AccessPolicy
from gateway.http.cors import cors_headers, preflight_response
from gateway.http.errors import error_response
from gateway.http.metrics import Metrics
from gateway.http.request_log import LogEntry, attach_log_entry

log = logging.getLogger(__name__)

SAFE_REQUEST_ID = re.compile(r"[\w.:-]{1,128}", re.ASCII)


class RequestMiddleware:
    def __init__(self, app: ASGIApp, access: AccessPolicy, metrics: Metrics) -> None:
        self._app = app
        self._access = access
        self._metrics = metrics
        self._arrival_lock = asyncio.Lock()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        headers = Headers(scope=scope)
        entry = LogEntry(_request_id(headers), scope["method"])
        attach_log_entry(scope, entry)
        added = {"x-request-id": entry.id, "vary": "Origin", "x-content-type-options": "nosniff"}
        response_started = False

        async def send_with_headers(message: Message) -> None:
            nonlocal response_started
            if message["type"] == "http.response.start":
                response_started = True
                entry.sent_status = message["status"]
                MutableHeaders(scope=message).update(added)
            await send(message)

        try:
            if scope["path"] != "/health":
                await self._pace_arrivals()
            self._access.check_host_and_origin(headers)
            app = self._app
            if "origin" in headers:
                added.update(cors_headers(headers["origin"]))
                if scope["method"] == "OPTIONS":
                    app = preflight_response(headers)
            await app(scope, receive, send_with_headers)
        except Exception as fault:
            if not isinstance(fault, RequestError):
                log.exception("Request %s met an internal error", entry.id)
            if not response_started:
                response = await error_response(Request(scope), fault)
                await response(scope, receive, send_with_headers)
        finally:
            self._metrics.requests.labels(entry.route, entry.status).inc()
            entry.write()

    async def _pace_arrivals(self) -> None:
        """Admits one request for each pass of the event loop, so a burst stalls no stream."""
        async with self._arrival_lock:
            await asyncio.sleep(0)


def _request_id(headers: Headers) -> str:
    given = headers.get("x-request-id", "")
    if SAFE_REQUEST_ID.fullmatch(given):
        return given
    return f"req_{secrets.token_hex(8)}"
