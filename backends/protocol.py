"""The seam between the engine and a model on a device.

A backend is read-only after load. All that changes during a request is in a cache, which the
engine owns and lends to one `forward` call at a time. Logits never cross the seam: the engine
sends picks, and gets choices back.
"""

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, Protocol, TypeVar

Cache = TypeVar("Cache")


class LoadError(Exception):
    """A model cannot be served. The message is one line, written for the user."""


class DeviceLost(BaseException):
    """The device cannot be used again in this process. No recovery must catch this."""


@dataclass(frozen=True)
class ModelInfo:
    backend: str
    precision: str  # of the weights, as stored
    dtype: str  # of the activations
    context: int
    vocabulary: int
    batch_invariant: bool  # neighbours and chunking leave every bit of a result alone
    packs_spans: bool = True  # one pass over the weights serves all the spans of a step
    encoder_decoder: bool = False  # then the prompt and the reply each have the whole context
    context_is_soft: bool = False  # it is the trained length, and a user may go past it


@dataclass(frozen=True)
class Pick:
    """How to choose a token from one row of logits. The fields apply in this order."""

    repeated: Collection[int] = ()
    repetition_penalty: float = 1.0
    bias: Mapping[int, float] = field(default_factory=dict)
    allowed: bytes | None = None  # a bit for each token, lowest first
    temperature: float = 0.0
    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0
    draw: float = 0.0  # uniform in [0, 1)
    forced: int | None = None  # score this token instead of choosing one
    logprobs: int | None = None  # how many alternatives to report; None reports no logprob


@dataclass(frozen=True)
class Choice:
    """A token, with the model's own logprobs: those from before any field of the pick."""

    token: int
    logprob: float | None = None
    alternatives: Sequence[tuple[int, float]] = ()


@dataclass(frozen=True)
class Span(Generic[Cache]):
    cache: Cache
    position: int  # where the tokens go: the cache's length, or less if it can rewind
    tokens: Sequence[int]
    picks: Sequence[Pick] = ()  # one for each of the last rows
    next_pick: Pick | None = None  # if known already, the backend may begin the step after this


@dataclass(frozen=True)
class Opened(Generic[Cache]):
    cache: Cache
    tokens: Sequence[int]  # what to feed, from position 0
    reuse_key: Hashable | None  # what else the cache depends on; None if it is never shared
    limit: int | None = None  # with more tokens than this, it must be opened again
    cost: int = 0  # tokens' worth of work that the first span does beyond its own


class Backend(Protocol[Cache]):
    @property
    def info(self) -> ModelInfo: ...

    def open(self, prompt: Sequence[int], reply: Sequence[int] = ()) -> Opened[Cache]:
        """An empty cache for a prompt, and for as much of the reply as exists."""

    def forward(self, spans: Sequence[Span[Cache]]) -> Sequence[Sequence[Choice]]:
        """Feeds each span and answers its picks. If it raises, all the caches are spoilt."""

    def fork(self, cache: Cache, length: int) -> Cache | None:
        """The first `length` positions, independent of the source; None if it cannot rewind."""

    def cache_bytes(self, length: int, prompt_length: int) -> int:
        """The memory of a cache that has been fed `length` tokens."""


class Embedder(Protocol):
    info: ModelInfo
    dimensions: int

    def prepared(self, text: str) -> str:
        """The text as the model wants it, before tokenizing."""

    def embed(self, ids: Sequence[int]) -> Any:
        """A NumPy vector of float32."""
