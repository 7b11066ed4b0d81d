"""What goes into the engine and what comes out. All of it is immutable."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from backends.cache.kinds import PAGE
from backends.protocol import Backend, Encoding, Floats, PictureRun, SampledToken
from gateway.vocabulary import Vocabulary

EXACT_CHUNK = PAGE  # so that each page of a prompt is the work of one pass

Finish = Literal["stop", "length"]


@dataclass(frozen=True)
class Sampling:
    temperature: float = 1.0
    top_p: float = 1.0
    top_k: int = 0
    min_p: float = 0.0
    repetition_penalty: float = 1.0
    repeat_last_n: int = -1  # how far back the repetition penalty looks; -1 for all the way
    frequency_penalty: float = 0.0
    presence_penalty: float = 0.0
    logit_bias: Mapping[int, float] = field(default_factory=dict)


class ReasoningTracker(Protocol):
    """Follows one reply's text. While the reply may yet open or go on reasoning, it is not over."""

    @property
    def is_reasoning(self) -> bool: ...

    @property
    def is_over(self) -> bool: ...

    @property
    def may_be_in_a_tag(self) -> bool: ...

    def add(self, text: str) -> None: ...


@dataclass(frozen=True)
class ReasoningBudget:
    tokens: int  # from the reply's start
    closing_ids: Sequence[int]  # forced if it is still reasoning then
    new_tracker: Callable[[], ReasoningTracker]


@dataclass(frozen=True, eq=False)
class Picture:
    digest: bytes  # of all that its rows depend on, beside the model: its file and its layout
    runs: Sequence[PictureRun]  # where the prompt has its rows, which are not known yet
    # Decodes and scales it. That is done off the device thread, and only if no cache spares it.
    prepare: Callable[[], Encoding[Floats]]

    @property
    def start(self) -> int:
        return self.runs[0].positions.start

    @property
    def end(self) -> int:
        return self.runs[-1].positions.stop


@dataclass(frozen=True)
class Job:
    """One choice of one request."""

    backend: Backend
    vocabulary: Vocabulary
    prompt: Sequence[int]
    max_tokens: int
    sampling: Sampling
    seed: int
    choice_index: int = 0
    pictures: Sequence[Picture] = ()  # in the order of the prompt
    num_beams: int = 1  # above 1, the reply is the best hypothesis of a beam search
    exact: bool = False  # it must replay even where the backend is not batch-invariant
    end_ids: frozenset[int] = frozenset()
    stops: Sequence[str] = ()
    min_tokens: int = 0  # none of the first so many tokens ends the reply, unless a grammar must
    reasoning_budget: ReasoningBudget | None = None
    logprobs: int | None = None
    scores_prompt: bool = False
    strip_leading_space: bool = False  # the reply is a new text, rather than more of the prompt
    generation_prompt_length: int = 1  # tokens at the prompt's end that a next turn may not repeat
    system_length: int = 0  # tokens at its start that other conversations are likely to share
    reply_start: Sequence[int] = ()  # fed as if generated, such as a target language's tag
    grammar: Any = None  # an llguidance matcher at its start
    visible_special_ids: frozenset[int] = frozenset()  # they keep their text, for the parser
    drafts: bool = False
    draft_model: Backend | None = None  # a small model, or the MTP head of this one
    disk_key: str = ""  # names the model on disk; with none, its prefixes stay in memory
    tenant: str = ""  # cached prefixes are shared only within a tenant

    @property
    def models(self) -> list[Backend]:
        return [self.backend, self.draft_model] if self.draft_model else [self.backend]

    @property
    def is_deterministic(self) -> bool:
        """Whether the same job is sure to give the same bits."""
        info = self.backend.info
        # A span that runs alone anyway and fits one chunk loses nothing by being exact.
        exact_for_free = not info.supports_batching and len(self.prompt) <= EXACT_CHUNK
        return info.batch_invariant or self.exact or exact_for_free

    @property
    def needs_fixed_chunks(self) -> bool:
        """Where rounding depends on the batch, only the same passes give the same bits."""
        return self.is_deterministic and not self.backend.info.batch_invariant

    @property
    def uses_invariant_spans(self) -> bool:
        """Then only its prompt needs fixed chunks, and its reply can share passes."""
        return self.needs_fixed_chunks and self.backend.info.supports_invariant_spans


@dataclass(frozen=True)
class Token:
    sampled: SampledToken
    offset: int  # characters of the reply before it
    ends_reply: bool


@dataclass(frozen=True)
class Delta:
    """What one step added to a reply."""

    text: str
    tokens: Sequence[Token]
    finish: Finish | None = None
    stop: str | None = None  # the stop string that ended the reply, or the text of a stop token
    # Only the first delta has these two.
    cached_tokens: int = 0
    prompt_scores: Sequence[SampledToken] = ()  # for each prompt token but the first
    # Only the one delta of a beam search has these: its other hypotheses, best first.
    alternatives: Sequence[str] = ()
