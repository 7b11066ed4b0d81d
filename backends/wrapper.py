"""A backend that changes how another one's forward pass is run, and nothing else."""

from collections.abc import Sequence
from typing import Any

from backends.protocol import Backend, Choice, Opened, Span


class Wrapper:
    def __init__(self, inner: Backend[Any]) -> None:
        self.inner = inner
        self.info = inner.info

    def open(self, prompt: Sequence[int], reply: Sequence[int] = ()) -> Opened[Any]:
        return self.inner.open(prompt, reply)

    def forward(self, spans: Sequence[Span[Any]]) -> Sequence[Sequence[Choice]]:
        return self.inner.forward(spans)

    def fork(self, cache: Any, length: int) -> Any:
        return self.inner.fork(cache, length)

    def cache_bytes(self, length: int, prompt_length: int) -> int:
        return self.inner.cache_bytes(length, prompt_length)
