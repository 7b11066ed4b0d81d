"""The log's lines about a request. No field holds text that a client chose freely.

Each request gets one when it has ended, with the status that it came to. For a stream that need not
be the status that was sent, which is 200 however the stream goes on.
"""

import logging
import time
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Literal

from starlette.types import Scope

from gateway.requests.usage import Usage

log = logging.getLogger(__name__)

CLIENT_LEFT = 499  # no client reads this status, but the log shows it
SCOPE_KEY = "stateroom.log_entry"

Stage = Literal["preparing", "loading", "queued", "reading", "writing"]


@dataclass(eq=False)
class LogEntry:
    """Filled in as the request gets further, and written when it has ended."""

    id: str
    method: str
    route: str = "-"
    sent_status: int = CLIENT_LEFT
    stream_status: int | None = None
    model: str = "-"
    waits_for_model: bool = False
    is_quiet: bool = False  # the page makes so many of these that only their failures are logged
    usage: Usage = field(default_factory=lambda: Usage(jobs=(), unknown_id=None))
    arrived_at: float = field(default_factory=time.perf_counter)

    @property
    def status(self) -> int:
        return self.stream_status or self.sent_status

    @property
    def stage(self) -> Stage:
        if self.waits_for_model:
            return "loading"
        if self.usage.generated_tokens:
            return "writing"
        if self.usage.has_begun_reading:
            return "reading"
        if self.usage.prompt_tokens:
            return "queued"
        return "preparing"

    def progress(self) -> dict[str, object]:
        return {
            "id": self.id,
            "route": self.route,
            "model": self.model,
            "stage": self.stage,
            "prompt_tokens": self.usage.prompt_tokens,
            "read_tokens": self.usage.read_tokens,
            "completion_tokens": self.usage.generated_tokens,
            "seconds": self._seconds(),
        }

    def write_progress(self) -> None:
        _write(self.progress())

    def write(self) -> None:
        if self.is_quiet and self.status == HTTPStatus.OK:
            return
        fields: dict[str, object] = {
            "id": self.id,
            "method": self.method,
            "route": self.route,
            "status": self.status,
            "model": self.model,
            "prompt_tokens": self.usage.prompt_tokens,
            "cached_tokens": self.usage.cached_tokens,
            "completion_tokens": self.usage.generated_tokens,
            "seconds": self._seconds(),
        }
        was_cut_short = self.status >= CLIENT_LEFT
        if was_cut_short:
            fields["stage"] = self.stage
            fields["read_tokens"] = self.usage.read_tokens
        _write(fields)

    def _seconds(self) -> float:
        return round(time.perf_counter() - self.arrived_at, 3)


def _write(fields: dict[str, object]) -> None:
    line = " ".join(f"{name}={value}" for name, value in fields.items())
    log.info("%s", line, extra={"fields": fields})


def attach_log_entry(scope: Scope, entry: LogEntry) -> None:
    scope[SCOPE_KEY] = entry


def log_entry_of(scope: Scope) -> LogEntry:
    entry: LogEntry = scope[SCOPE_KEY]
    return entry
