"""The one log line of each request. No field holds text that a client chose freely."""

import logging
import time
from dataclasses import dataclass, field

from starlette.types import Scope

from gateway.requests.usage import Usage

log = logging.getLogger(__name__)

CLIENT_LEFT = 499  # no client reads this status, but the log shows it
SCOPE_KEY = "stateroom.log_entry"


@dataclass
class LogEntry:
    """Filled in as the request gets further, and written when it has ended."""

    id: str
    method: str
    route: str = "-"
    status: int = CLIENT_LEFT
    model: str = "-"
    usage: Usage = field(default_factory=lambda: Usage(jobs=(), unknown_id=None))
    arrived_at: float = field(default_factory=time.perf_counter)

    def write(self) -> None:
        fields = {
            "id": self.id,
            "method": self.method,
            "route": self.route,
            "status": self.status,
            "model": self.model,
            "prompt_tokens": self.usage.processed_prompt_tokens,
            "cached_tokens": self.usage.cached_tokens,
            "completion_tokens": self.usage.generated_tokens,
            "seconds": round(time.perf_counter() - self.arrived_at, 3),
        }
        line = " ".join(f"{name}={value}" for name, value in fields.items())
        log.info("%s", line, extra={"fields": fields})


def attach_log_entry(scope: Scope, entry: LogEntry) -> None:
    scope[SCOPE_KEY] = entry


def log_entry_of(scope: Scope) -> LogEntry:
    entry: LogEntry = scope[SCOPE_KEY]
    return entry
