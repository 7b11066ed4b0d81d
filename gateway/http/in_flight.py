"""The requests that are being served, for /status and for the log's lines of progress."""

import asyncio
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from gateway.http.request_log import LogEntry

LOG_PROGRESS_SECONDS = 10.0


class RequestsInFlight:
    def __init__(self) -> None:
        self._tenants: dict[LogEntry, str] = {}

    @property
    def entries(self) -> Collection[LogEntry]:
        return self._tenants.keys()

    def progress(self, tenant: str) -> list[dict[str, object]]:
        """Oldest first. What one tenant asks, no other may see."""
        return [entry.progress() for entry, owner in self._tenants.items() if owner == tenant]

    @contextmanager
    def tracking(self, entry: LogEntry, tenant: str) -> Iterator[None]:
        """Meanwhile, a request that waits long for its first token says so in the log."""
        loop = asyncio.get_running_loop()
        timer: asyncio.TimerHandle

        def log_progress() -> None:
            nonlocal timer
            if entry.stage != "writing":
                entry.write_progress()
                timer = loop.call_later(LOG_PROGRESS_SECONDS, log_progress)

        timer = loop.call_later(LOG_PROGRESS_SECONDS, log_progress)
        self._tenants[entry] = tenant
        try:
            yield
        finally:
            del self._tenants[entry]
            timer.cancel()
