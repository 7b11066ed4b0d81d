"""Counts the requests that are running or waiting, and refuses those over --max-queue."""

from collections.abc import Iterator
from contextlib import contextmanager

from gateway.errors import RequestError


class QueueLimit:
    def __init__(self, capacity: int) -> None:
        self.in_flight = 0
        self._capacity = capacity

    @contextmanager
    def slot(self) -> Iterator[None]:
        if self.in_flight >= self._capacity:
            message = "The queue is full; try again shortly."
            raise RequestError(message, code="queue_full", status=429)
        self.in_flight += 1
        try:
            yield
        finally:
            self.in_flight -= 1
