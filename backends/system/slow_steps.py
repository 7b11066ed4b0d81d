"""Announces the slow steps of a load, for whoever shows progress.

They go through a logger of their own, below the level that the log prints.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

log = logging.getLogger(__name__)


@contextmanager
def slow_step(title: str) -> Iterator[None]:
    """Each record has `step`: the title at the start, and None at the end."""
    log.debug("Began: %s", title, extra={"step": title})
    try:
        yield
    finally:
        log.debug("Ended: %s", title, extra={"step": None})
