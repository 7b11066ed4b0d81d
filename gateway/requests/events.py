"""The events that every dialect reads. An event does not change once it is made.

A step of the engine gives one event for each job that it advanced. `choice` is an index into the
reply's choices, and `document` into the request's documents. Events are named tuples because
they are made for every token, and a frozen dataclass is slower to make.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from gateway.reply.blocks import Block
from gateway.translation.direction import Direction

FinishReason = Literal["stop", "stop_string", "length", "tool_calls"]
MANY_LOGPROBS = 64


class TokenLogprob(NamedTuple):
    token: int
    logprob: float | None  # None for the first token of a prompt
    alternatives: Sequence[tuple[int, float]]
    offset: int  # characters before it, a completion's prompt included


class BlockStarted(NamedTuple):
    block: Block  # with no text yet


class BlockDelta(NamedTuple):
    block: Block  # as it started
    text: str


class BlockEnded(NamedTuple):
    block: Block  # with all of its text


BlockChange = BlockStarted | BlockDelta | BlockEnded


class MessageDelta(NamedTuple):
    """More of the reply to a conversation: reasoning, content and tool calls, a block at a time."""

    choice: int
    changes: Sequence[BlockChange]
    logprobs: Sequence[TokenLogprob]
    finish: FinishReason | None
    stop: str | None  # the stop string that ended the reply


class TextDelta(NamedTuple):
    """More of a completion. With `echo`, the first one begins with the prompt."""

    choice: int
    text: str
    logprobs: Sequence[TokenLogprob]
    finish: Literal["stop", "length"] | None


class TranslationDelta(NamedTuple):
    """More of a document. Sentences run side by side, but their text comes in order."""

    document: int
    text: str
    sentences_done: int
    sentences: int


class TranslationEnded(NamedTuple):
    """Each document gets one, in order, after the last delta of the request."""

    document: int
    text: str  # what no delta has carried
    sentences: int
    direction: Direction
    warnings: Sequence[str]
    format: str = "text"  # what it was read as
    file: bytes | None = None  # a binary format's translation, which has no text
    alternatives: Sequence[str] = ()


Event = MessageDelta | TextDelta | TranslationDelta | TranslationEnded


def is_large(event: Event) -> bool:
    """Whether to encode it may take time in proportion to the whole prompt or reply."""
    match event:
        case MessageDelta():
            return any(isinstance(change, BlockEnded) for change in event.changes)
        case TextDelta():
            return len(event.logprobs) > MANY_LOGPROBS
    return isinstance(event, TranslationEnded)
