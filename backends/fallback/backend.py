"""What the paths through transformers and through mlx-lm have in common.

A library's model is fed one span at a time, and each request has its own cache. A subclass
supplies the few calls that differ.
"""

import copy
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from backends.checkpoint.checkpoint import Config
from backends.ops.rope import rope_settings
from backends.protocol import Choice, LoadError, ModelInfo, Opened, Pick, Span

# These keep part of a request on the model object, where the next request would meet it.
STATEFUL_FAMILIES = frozenset({"recurrent_gemma", "qwen2_vl", "qwen2_5_vl", "qwen3_vl"})
UNSTATED_CONTEXT = 8192  # for models with no position table, such as recurrent ones
MEASURED = 256  # positions; mlx-lm's caches grow by this many
PROBE_TOLERANCE = {"float32": 1e-3, "float16": 0.03, "bfloat16": 0.1}


@dataclass
class LibraryCache:
    source: Sequence[int] = ()  # only for an encoder-decoder
    encoded: Any = None
    state: Any = None
    length: int = 0


def refuse_stateful(config: Config) -> None:
    if (family := config.get("model_type")) in STATEFUL_FAMILIES:
        raise LoadError(f"{family} models keep request state on the model, so are not served")


def safe_context(config: Config) -> int:
    """Past this length, some rotary modules rewrite their table for every other request too."""
    rope = rope_settings(config)
    if rope["rope_type"] == "longrope":
        return int(rope["original_max_position_embeddings"])
    stated = config.get("max_position_embeddings") or config.get("n_positions") or -1
    return stated if stated > 0 else UNSTATED_CONTEXT


class LibraryModel(ABC):
    def __init__(self, info: ModelInfo, start: Sequence[int] = ()) -> None:
        """`start` is what an encoder-decoder's reply begins with."""
        self.info, self._start = info, start
        self._resumes_chunks = True
        self._resumes_chunks = self._probe_chunks()
        self._fixed_bytes, self._token_bytes = self._measure_cache()

    @abstractmethod
    def _run(
        self, cache: LibraryCache, tokens: Sequence[int], picks: Sequence[Pick]
    ) -> list[Choice]:
        """Feeds the tokens to `cache.state`, which is None at first."""

    @abstractmethod
    def _can_rewind(self, state: Any) -> bool: ...

    @abstractmethod
    def _drop_last(self, state: Any, count: int) -> None: ...

    @abstractmethod
    def _bytes(self, state: Any) -> int: ...

    def open(self, prompt: Sequence[int], reply: Sequence[int] = ()) -> Opened[LibraryCache]:
        if self.info.encoder_decoder:
            return Opened(LibraryCache(prompt), [*self._start, *reply], None, cost=len(prompt))
        return Opened(LibraryCache(), [*prompt, *reply], reuse_key=())

    def forward(self, spans: Sequence[Span[LibraryCache]]) -> list[list[Choice]]:
        return [self._feed(span) for span in spans]

    def fork(self, cache: LibraryCache, length: int) -> LibraryCache | None:
        if length < cache.length and not self._can_rewind(cache.state):
            return None
        forked = copy.deepcopy(cache)
        self._rewind(forked, length)
        return forked

    def cache_bytes(self, length: int, prompt_length: int) -> int:
        source = 2 * prompt_length if self.info.encoder_decoder else 0  # its keys, and its encoding
        return self._fixed_bytes + self._token_bytes * (length + source + MEASURED)

    def _feed(self, span: Span[LibraryCache]) -> list[Choice]:
        cache, tokens = span.cache, span.tokens
        self._rewind(cache, span.position)
        cache.length += len(tokens)
        if self._resumes_chunks or not span.position:
            return self._run(cache, tokens, span.picks)
        picks: list[list[Pick]] = [[] for _ in range(len(tokens) - len(span.picks))]
        picks += [[pick] for pick in span.picks]
        return [c for t, p in zip(tokens, picks, strict=True) for c in self._run(cache, [t], p)]

    def _rewind(self, cache: LibraryCache, length: int) -> None:
        if length == cache.length:
            return
        if length > cache.length or not self._can_rewind(cache.state):
            raise ValueError(f"this cache cannot move from {cache.length} tokens to {length}")
        self._drop_last(cache.state, cache.length - length)
        cache.length = length

    def _probe_chunks(self) -> bool:
        """Some recurrent layers forget their state, in silence, when given several tokens."""
        tokens, picks = [1, 2, 3, 4, 5, 6], [Pick(forced=7, logprobs=0)] * 3
        whole = self._feed(Span(self.open([1]).cache, 0, tokens, picks))
        cache = self.open([1]).cache
        self._feed(Span(cache, 0, tokens[:3]))
        resumed = self._feed(Span(cache, 3, tokens[3:], picks))
        gaps = (
            abs((a.logprob or 0) - (b.logprob or 0)) for a, b in zip(whole, resumed, strict=True)
        )
        return max(gaps) < PROBE_TOLERANCE[self.info.dtype]

    def _measure_cache(self) -> tuple[int, int]:
        """Families store very different things, so two passes show what this one does."""
        caches, lengths = (
            [self.open([1]).cache for _ in (0, 1)],
            (2, min(MEASURED + 2, self.info.context)),
        )
        for cache, length in zip(caches, lengths, strict=True):
            self._feed(Span(cache, 0, [0] * length))
        small, large = (self._bytes(cache.state) for cache in caches)
        return small, (large - small) // max(lengths[1] - lengths[0], 1)
