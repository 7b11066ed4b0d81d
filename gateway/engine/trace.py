"""The engine's forward passes as a Chrome trace, which Perfetto and chrome://tracing open."""

import json
import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from backends.protocol import Span

log = logging.getLogger(__name__)

Tracer = Callable[[float, Sequence[Span]], None]  # told when a pass began, as it ends


@contextmanager
def tracing(path: Path | None) -> Iterator[Tracer | None]:
    if path is None:
        yield None
        return
    file = path.open("w", buffering=1)
    file.write(
        '[{"name": "thread_name", "ph": "M", "pid": 1, "tid": 1, "args": {"name": "device"}}'
    )

    def trace(began: float, spans: Sequence[Span]) -> None:
        times = {"ts": began * 1e6, "dur": (time.perf_counter() - began) * 1e6}
        sizes = {"tokens": [len(s.tokens) for s in spans], "positions": [s.position for s in spans]}
        name = f"{sum(sizes['tokens'])} tokens in {len(spans)} spans"
        event = {"name": name, "ph": "X", "pid": 1, "tid": 1, **times, "args": sizes}
        with suppress(OSError):  # a full disk must not fail a request; closing reports it
            file.write(",\n" + json.dumps(event))

    try:
        yield trace
    finally:
        try:
            with file:
                file.write("]\n")
        except OSError as fault:
            log.warning("The trace in %s is incomplete: %s", path, fault.strerror)
