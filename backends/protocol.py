"""The seam between the engine and a model on a device.

A backend is read-only after load. All that changes during a request is in a cache, which the
engine owns and lends to one pass at a time. Logits never cross the seam: the engine sends sampling
parameters, and gets tokens back.
"""

from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol, TypeAlias, TypeVar, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from backends.cache.kinds import CacheKind
from backends.cache.kv_cache import KvCache
from backends.cache.store import PageStore

if TYPE_CHECKING:
    from PIL.Image import Image

Floats: TypeAlias = NDArray[np.float32]
Result = TypeVar("Result")
# An encoder's work, which holds all of its own state. Each `next` runs about one layer on the
# device, so that streams can have their steps in between.
Encoding: TypeAlias = Generator[None, None, Result]


class LoadError(Exception):
    """A model cannot be served. The message is one line, written for the user."""


class DeviceLost(BaseException):
    """The device cannot be used again in this process. No recovery must catch this."""


@dataclass(frozen=True)
class ModelInfo:
    backend: str
    precision: str  # of the weights, as stored
    dtype: str  # of the activations
    context_length: int
    vocab_size: int
    batch_invariant: bool  # neighbours and chunking leave every bit of a result alone
    step_tokens: int = 256  # the most that one pass should be fed
    quantised_cache: bool = False  # keys and values are rounded to 8 bits
    supports_batching: bool = True  # one pass over the weights serves all the spans of a step
    supports_overlap: bool = False  # a pending token can be fed without waiting for it
    supports_invariant_spans: bool = False  # it is batch-invariant for spans that ask, at a cost
    long_rope_threshold: int | None = None  # past it, all positions need the long table
    encoder_decoder: bool = False  # then the prompt and the reply each have the whole context
    decoder_start: tuple[int, ...] = ()  # what an encoder-decoder is fed before its reply
    can_extend_context: bool = False  # it is the trained length, and a user may go past it

    def input_tokens(self, prompt: Sequence[int], reply: Sequence[int] = ()) -> list[int]:
        """What is fed, from position 0. An encoder-decoder's prompt goes to its encoder instead."""
        start = self.decoder_start if self.encoder_decoder else prompt
        return [*start, *reply]

    def needs_long_rope(self, length: int) -> bool:
        return self.long_rope_threshold is not None and length > self.long_rope_threshold


@dataclass(frozen=True)
class SamplingParams:
    """How to choose a token from one row of logits. The fields apply in this order."""

    penalised_tokens: Sequence[int] = ()  # a token that is here twice is still penalised once
    repetition_penalty: float = 1.0
    bias: Mapping[int, float] = field(default_factory=dict)
    token_bitmask: bytes | None = None  # a bit for each token, lowest first
    temperature: float = 0.0
    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0
    draw: float = 0.0  # uniform in [0, 1)
    forced: int | None = None  # score this token instead of choosing one
    logprobs: int | None = None  # how many alternatives to report; None reports no logprob
    ranks_only: bool = False  # only the alternatives are read, so a backend may take a faster way


@dataclass(frozen=True)
class SampledToken:
    """A token, with the model's own logprobs: those from before any sampling parameter."""

    token: int
    logprob: float | None = None
    alternatives: Sequence[tuple[int, float]] = ()


class PendingToken(Protocol):
    """A token that the device may still be working on."""

    def wait(self) -> SampledToken: ...


@dataclass(frozen=True, eq=False)
class PictureRun:
    """Positions of a prompt that are fed a picture's rows, in place of their tokens."""

    positions: range
    columns: int  # they are a grid of this width, line after line
    bidirectional: bool = False  # its rows see each other, so they must be a span of their own
    rows: Floats | None = None  # one for each position; only a span that feeds some needs them


@dataclass(frozen=True)
class Span:
    """Tokens to feed at a position that the cache has reserved."""

    cache: KvCache
    position: int
    tokens: Sequence[int | PendingToken]
    row_params: Sequence[SamplingParams] = ()  # one for each of the last rows
    # Neighbours and chunking must change no bit. Only for a backend with
    # `supports_invariant_spans`, which then pays that cost for the whole pass.
    invariant: bool = False
    # So many of the positions before its end may be fed again, with other tokens. A recurrent
    # state must know that beforehand.
    tentative: int = 0
    pictures: Sequence[PictureRun] = ()  # all of the prompt's, since they can shift later positions
    hidden_in: Floats | None = None  # for an MTP head: the row that each token was sampled from
    # For a model with an MTP head, or for that head. Before `submit` returns, this is filled with
    # the normed hidden rows of the last positions.
    hidden_out: Floats | None = None

    @property
    def end(self) -> int:
        return self.position + len(self.tokens)


@dataclass(frozen=True)
class PendingPass:
    """A pass that has begun."""

    pending: Sequence[Sequence[PendingToken]]  # for each span, one for each sampled row

    def wait(self) -> list[list[SampledToken]]:
        return [[sampled.wait() for sampled in sampled_tokens] for sampled_tokens in self.pending]


class Backend(Protocol):
    @property
    def info(self) -> ModelInfo: ...

    @property
    def cache_kinds(self) -> Sequence[CacheKind]:
        """One for each group of layers."""

    def create_stores(self) -> Sequence[PageStore]:
        """An empty store for each group. The backend keeps no hold on them."""

    def submit(self, spans: Sequence[Span]) -> PendingPass:
        """Begins one pass. It raises MemoryError if the device cannot hold a pass of this size.

        After a fault, the pages before each span's position are as they were, unless the fault is
        CacheLost. A recurrent state is always corrupted.
        """


@runtime_checkable
class MtpHead(Backend, Protocol):
    """A model's own layer for multi-token prediction. Each of its spans needs `hidden_in`."""

    @property
    def hidden_size(self) -> int: ...


@dataclass(frozen=True)
class PictureLayout:
    """How a model will see one picture."""

    text: str  # what stands for it in a prompt, with a `row_token` for each of its rows
    size: tuple[int, int]  # the width and height that it is scaled to
    columns: int  # as in its runs


class Vision(Protocol):
    """A model's way to see. Its tower is loaded when the first picture comes."""

    @property
    def marker(self) -> str:
        """What the chat template writes for a picture. A layout's text takes its place."""

    @property
    def row_token(self) -> str: ...

    @property
    def bidirectional(self) -> bool:
        """As in its runs."""

    @property
    def longest_whole_run(self) -> int:
        """The most rows that must be fed at once, whatever the step size. 0 if runs can be cut."""

    def layout(self, width: int, height: int, *, low_detail: bool = False) -> PictureLayout: ...

    def load(self) -> None:
        """Loads the tower, unless that is done. Any thread may call it. It raises LoadError."""

    def prepare(self, picture: "Image", layout: PictureLayout) -> Encoding[Floats]:
        """Scales an RGB picture at once, on any thread. The encoding then gives its rows."""


@dataclass(frozen=True)
class EmbedderInput:
    ids: Sequence[int]
    type_ids: Sequence[int] = ()  # which text of a pair each token belongs to; by default the first
    prompt_length: int = 0  # leading tokens of an instruction, which some models do not pool


class Embedder(Protocol):
    """Texts in, a vector for each out. A cross-encoder's vector holds a pair's score."""

    @property
    def info(self) -> ModelInfo: ...

    @property
    def dimensions(self) -> int: ...

    def embed(self, inputs: Sequence[EmbedderInput]) -> Encoding[Floats]:
        """One pass, which gives a row for each input."""
