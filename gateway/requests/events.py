"""The events that every dialect reads. An event does not change once it is made.

A step of the engine gives one event for each choice that it advanced. `index` is the place of
that choice in the reply; in a translation, it is the place of the document in the request.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from gateway.reply.blocks import Block
from gateway.translation.translation import Direction

FinishReason = Literal["stop", "stop_string", "length", "tool_calls"]


@dataclass(frozen=True, slots=True)
class TokenLogprob:
    token: int
    logprob: float | None  # None for the first token of a prompt
    alternatives: Sequence[tuple[int, float]]
    offset: int  # characters before it, a completion's prompt included


@dataclass(frozen=True, slots=True)
class BlockStarted:
    block: Block  # with no text yet


@dataclass(frozen=True, slots=True)
class BlockDelta:
    block: Block  # as it started
    text: str


@dataclass(frozen=True, slots=True)
class BlockEnded:
    block: Block  # with all of its text


BlockChange = BlockStarted | BlockDelta | BlockEnded


@dataclass(frozen=True, slots=True)
class MessageDelta:
    """More of the reply to a conversation: reasoning, content and tool calls, a block at a time."""

    index: int
    changes: Sequence[BlockChange]
    logprobs: Sequence[TokenLogprob]
    finish: FinishReason | None
    stop: str | None  # the stop string that ended the reply


@dataclass(frozen=True, slots=True)
class TextDelta:
    """More of a completion. With `echo`, the first one begins with the prompt."""

    index: int
    text: str
    logprobs: Sequence[TokenLogprob]
    finish: Literal["stop", "length"] | None


@dataclass(frozen=True, slots=True)
class TranslationDelta:
    """More of a document. Sentences run side by side, but their text comes in order."""

    index: int
    text: str
    sentences_done: int
    sentences: int


@dataclass(frozen=True, slots=True)
class TranslationEnded:
    """Each document gets one, in order, after the last delta of the request."""

    index: int
    text: str  # what no delta has carried
    sentences: int
    direction: Direction
    warnings: Sequence[str]


Event = MessageDelta | TextDelta | TranslationDelta | TranslationEnded
