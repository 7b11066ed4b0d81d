"""What the paths through transformers and through mlx-lm have in common.

A library's model is fed one span at a time. Its cache is opaque to us, so it counts as one
recurrent state, whatever its layers are. A subclass supplies the few calls that differ.
"""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any, cast

from backends.cache.kinds import Recurrent
from backends.cache.store import PageStore
from backends.checkpoint.config import Config
from backends.ops.protocol import token_ids
from backends.ops.rope import rope_settings
from backends.ops.sampling import ReadyToken
from backends.protocol import LoadError, ModelInfo, PendingPass, SampledToken, SamplingParams, Span

# These keep part of a request on the model object, where the next request would meet it.
STATEFUL_FAMILIES = frozenset({"recurrent_gemma", "qwen2_vl", "qwen2_5_vl", "qwen3_vl"})
UNSTATED_CONTEXT = 8192  # for models with no position table, such as recurrent ones
PROBE_LENGTH = 256  # positions; mlx-lm's caches grow by this many
PROBE_TOLERANCE = {"float32": 1e-3, "float16": 0.03, "bfloat16": 0.1}


@dataclass
class State:
    cache: Any = None  # the library's own, made by the first pass
    encoder_output: Any = None
    length: int = 0


class StateStore(PageStore):
    def __init__(self, copy_state: Callable[[State], State]) -> None:
        self.states: dict[int, State] = {}
        self._copy_state = copy_state
        self._ids = count()

    def allocate(self) -> int:
        page = next(self._ids)
        self.states[page] = State()
        return page

    def free(self, page: int) -> None:
        del self.states[page]

    def copy(self, source: int, target: int) -> None:
        self.states[target] = self._copy_state(self.states[source])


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


class FallbackModel(ABC):
    def __init__(self, info: ModelInfo) -> None:
        self.info = info
        self._resumes_chunks = self._probe_chunks()
        self.cache_kinds = [self._measure_cache()]

    @abstractmethod
    def _run(
        self,
        state: State,
        source: Sequence[int],
        tokens: Sequence[int],
        row_params: Sequence[SamplingParams],
    ) -> list[SampledToken]:
        """Feeds the tokens after those that the state has seen."""

    @abstractmethod
    def _can_rewind(self, cache: Any) -> bool: ...

    @abstractmethod
    def _drop_last(self, cache: Any, count: int) -> None: ...

    @abstractmethod
    def _bytes(self, cache: Any) -> int: ...

    def _copy(self, state: State) -> State:
        """If the cache can rewind, the copy must share its memory until either is fed."""
        return copy.deepcopy(state)  # MLX's arrays do that by themselves

    def create_stores(self) -> list[StateStore]:
        return [StateStore(self._copy)]

    def submit(self, spans: Sequence[Span]) -> PendingPass:
        return PendingPass([list(map(ReadyToken, self._feed(span))) for span in spans])

    def _feed(self, span: Span) -> list[SampledToken]:
        (page,) = span.cache.page_ids(0, 0, 1)
        state = cast(StateStore, span.cache.tables[0].store).states[page]
        source = span.cache.prompt
        tokens = token_ids(span.tokens)
        self._rewind(state, span.position)
        state.length += len(tokens)
        if self._resumes_chunks or span.position == 0:
            return self._run(state, source, tokens, span.row_params)

        unsampled = len(tokens) - len(span.row_params)
        sampled_tokens = []
        for index, token in enumerate(tokens):
            row_params = [span.row_params[index - unsampled]] if index >= unsampled else []
            sampled_tokens += self._run(state, source, [token], row_params)
        return sampled_tokens

    def _rewind(self, state: State, length: int) -> None:
        if length == state.length:
            return
        if length > state.length or not self._can_rewind(state.cache):
            raise ValueError(f"this cache cannot move from {state.length} tokens to {length}")
        self._drop_last(state.cache, state.length - length)
        state.length = length

    def _probe_chunks(self) -> bool:
        """Some recurrent layers forget their state, in silence, when given several tokens."""
        tokens = [1, 2, 3, 4, 5, 6]
        row_params = [SamplingParams(forced=7, logprobs=0)] * 3
        whole = self._run(State(), [1], tokens, row_params)
        state = State()
        self._run(state, [1], tokens[:3], [])
        resumed = self._run(state, [1], tokens[3:], row_params)
        pairs = zip(whole, resumed, strict=True)
        gap = max(abs((a.logprob or 0) - (b.logprob or 0)) for a, b in pairs)
        return gap < PROBE_TOLERANCE[self.info.dtype]

    def _measure_cache(self) -> Recurrent:
        """Families store very different things, so two passes show what this one does."""
        short = State()
        long = State()
        extra = max(min(PROBE_LENGTH, self.info.context_length - 2), 1)
        self._run(short, [1], [0] * 2, [])
        self._run(long, [1], [0] * (2 + extra), [])
        short_bytes = self._bytes(short.cache)
        token_bytes = (self._bytes(long.cache) - short_bytes) // extra
        return Recurrent(
            fixed_bytes=short_bytes + token_bytes * PROBE_LENGTH,
            token_bytes=token_bytes,
            # A source token has its keys and values, and its encoding.
            source_token_bytes=2 * token_bytes if self.info.encoder_decoder else 0,
            rewinds=self._can_rewind(long.cache),
        )
