"""Finds the start of a prompt that conversations with the same system prompt and tools share.

The answer is a hint for the prefix cache. It may fall a few tokens short, and is never too long.
"""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from itertools import takewhile

from gateway.errors import RequestError
from gateway.prompt.prompt import Message
from gateway.prompt.rewrites import Messages

# Both lengths are tried, because Mistral's templates move the system text to the last user turn.
_OTHER_CONVERSATIONS = (
    [Message("user", "A")],
    [Message("user", "B"), Message("assistant", "C"), Message("user", "D")],
)


def system_prefix_end(
    text: str, messages: Messages, render: Callable[[Messages], str], *, has_tools: bool
) -> int:
    """Where the shared start ends, in characters of `text`, which `messages` were rendered to."""
    system = list(takewhile(lambda message: message.role == "system", messages))
    if not system and not has_tools:
        return 0
    try:
        others = [render([*system, *turns]) for turns in _OTHER_CONVERSATIONS]
    except RequestError:  # the template took the real conversation, so the request goes on
        return 0
    shared = min(_common_prefix_length(text, other) for other in others)
    return _last_word_end(text, shared)


def tokens_before(position: int, token_starts: Sequence[int]) -> int:
    """How many tokens lie wholly before a position in the text."""
    begun = bisect_left(token_starts, position)
    if begun < len(token_starts) and token_starts[begun] == position:
        return begun
    return max(begun - 1, 0)


def _common_prefix_length(first: str, second: str) -> int:
    for index, (a, b) in enumerate(zip(first, second, strict=False)):
        if a != b:
            return index
    return min(len(first), len(second))


def _last_word_end(text: str, end: int) -> int:
    """What follows the last whole word can merge with the user's text, as two newlines do."""
    while end > 0 and text[end - 1].isalnum():
        end -= 1
    while end > 0 and not text[end - 1].isalnum():
        end -= 1
    return end
