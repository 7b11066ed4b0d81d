"""The seam between the engine and a model on a device.

A backend is read-only after load. All that changes during a request is in a cache, which the
engine owns and lends to one pass at a time. Logits never cross the seam: the engine sends picks,
and gets choices back.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from backends.cache.kinds import CacheKind
from backends.cache.kv_cache import KvCache
from backends.cache.store import PageStore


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
    step_tokens: int = 256  # the most that one pass should be fed
    packs_spans: bool = True  # one pass over the weights serves all the spans of a step
    runs_ahead: bool = False  # a pending choice can be fed without waiting for it
    rope_switch: int | None = None  # a longer sequence needs the long table, at all its positions
    encoder_decoder: bool = False  # then the prompt and the reply each have the whole context
    decoder_start: tuple[int, ...] = ()  # what an encoder-decoder is fed before its reply
    context_is_soft: bool = False  # it is the trained length, and a user may go past it

    def input_tokens(self, prompt: Sequence[int], reply: Sequence[int] = ()) -> list[int]:
        """What is fed, from position 0. An encoder-decoder's prompt goes to its encoder instead."""
        start = self.decoder_start if self.encoder_decoder else prompt
        return [*start, *reply]

    def needs_long_rope(self, length: int) -> bool:
        return self.rope_switch is not None and length > self.rope_switch


@dataclass(frozen=True)
class Pick:
    """How to choose a token from one row of logits. The fields apply in this order."""

    repeated: Sequence[int] = ()  # a token that is here twice is still penalised once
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


class PendingChoice(Protocol):
    """A choice that the device may still be working on."""

    def wait(self) -> Choice: ...


@dataclass(frozen=True)
class Span:
    """Tokens to feed at a position that the cache has reserved."""

    cache: KvCache
    position: int
    tokens: Sequence[int | PendingChoice]
    picks: Sequence[Pick] = ()  # one for each of the last rows

    @property
    def end(self) -> int:
        return self.position + len(self.tokens)


@dataclass(frozen=True)
class Ticket:
    """A pass that has begun."""

    pending: Sequence[Sequence[PendingChoice]]  # for each span, one for each pick

    def wait(self) -> list[list[Choice]]:
        return [[choice.wait() for choice in choices] for choices in self.pending]


class Backend(Protocol):
    @property
    def info(self) -> ModelInfo: ...

    @property
    def cache_kinds(self) -> Sequence[CacheKind]:
        """One for each group of layers."""

    def create_stores(self) -> Sequence[PageStore]:
        """An empty store for each group. The backend keeps no hold on them."""

    def submit(self, spans: Sequence[Span]) -> Ticket:
        """Begins one pass. It raises MemoryError if the device cannot hold a pass of this size.

        After a fault, the pages before each span's position are as they were, unless the fault is
        CacheLost. A recurrent state is always spoilt.
        """


class Embedder(Protocol):
    info: ModelInfo
    dimensions: int

    def prepared(self, text: str) -> str:
        """The text as the model wants it, before tokenizing."""

    def embed(self, ids: Sequence[int]) -> NDArray[np.float32]: ...
