"""One generator's place in its grammar. Masks are computed off the device thread."""

import threading
from collections.abc import Sequence
from concurrent.futures import Executor, Future, wait
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from llguidance import LLMatcher

# The device waits so long for a draft's masks. Most take 10 microseconds, and a new state's 1 ms.
DRAFT_TIMEOUT = 0.01  # seconds
SLOW_PAUSE = 8  # steps with no draft after that time ran out


@dataclass(frozen=True)
class Mask:
    bits: bytes  # one for each token
    forced: int | None  # the token, if only one is allowed

    def allows(self, token: int) -> bool:
        return bool(self.bits[token // 8] >> token % 8 & 1)


class Constraint:
    def __init__(self, grammar: "LLMatcher", vocab_size: int, pool: Executor) -> None:
        """`grammar` is a matcher at its start. It is copied, so the job stays as it is."""
        self._vocab_size = vocab_size
        self._pool = pool
        self._grammar = grammar
        self._matcher: LLMatcher | None = None
        self._draft_masks: list[Mask] = []  # the one after each token of the last draft
        self._following: Future[None] | None = None
        self._pause = 0
        self.mask: Future[Mask] = pool.submit(self._next_mask, ())

    def advance(self, tokens: Sequence[int]) -> None:
        self.mask = self._pool.submit(self._next_mask, tokens)

    def mask_after(self, draft_tokens: int) -> Mask:
        """For the token that follows so many of the last draft's."""
        return self._draft_masks[draft_tokens - 1] if draft_tokens else self.mask.result()

    def draft(self, guess: Sequence[int], max_tokens: int) -> list[int]:
        """The guess, as far as the grammar allows it, and the text that the grammar forces."""
        self._pause = max(self._pause - 1, 0)
        if self._pause or (self._following and not self._following.done()):
            return []
        mask = self.mask.result()
        if max_tokens < 1 or _next_token(mask, guess) is None:
            return []
        assert self._matcher
        # A copy, since not every grammar can be rolled back, and none recovers from an error.
        path = _Path(self._matcher.deep_copy(), self._vocab_size)
        self._following = self._pool.submit(path.follow, mask, guess, max_tokens)
        if wait([self._following], DRAFT_TIMEOUT).not_done:
            path.abandoned.set()
            self._pause = SLOW_PAUSE
        steps = list(path.steps)
        self._draft_masks = [mask for _, mask in steps]
        return [token for token, _ in steps]

    def _next_mask(self, tokens: Sequence[int]) -> Mask:
        matcher = self._matcher or self._grammar.deep_copy()
        self._matcher = matcher
        for token in tokens:
            matcher.consume_token(token)
        mask = _compute_mask(matcher, self._vocab_size)
        if mask is None:
            # The rest of its message quotes the reply, which must stay out of the log.
            raise ValueError(f"the grammar cannot go on ({matcher.stop_reason()})")
        return mask


class _Path:
    """A draft's way through the grammar. It may be read while it grows."""

    def __init__(self, matcher: "LLMatcher", vocab_size: int) -> None:
        self._matcher = matcher
        self._vocab_size = vocab_size
        self.steps: list[tuple[int, Mask]] = []  # a token, and the mask after it
        self.abandoned = threading.Event()

    def follow(self, mask: Mask, guess: Sequence[int], max_tokens: int) -> None:
        while len(self.steps) < max_tokens and not self.abandoned.is_set():
            token = _next_token(mask, guess)
            if token is None or self._matcher.is_stopped():
                return
            self._matcher.consume_token(token)
            next_mask = _compute_mask(self._matcher, self._vocab_size)
            if next_mask is None:  # that is an error only if the reply comes this way
                return
            mask = next_mask
            self.steps.append((token, mask))
            guess = guess[1:] if guess and guess[0] == token else ()


def _next_token(mask: Mask, guess: Sequence[int]) -> int | None:
    return guess[0] if guess and mask.allows(guess[0]) else mask.forced


def _compute_mask(matcher: "LLMatcher", vocab_size: int) -> Mask | None:
    """None if the grammar cannot go on."""
    words = np.zeros(-(-vocab_size // 32), np.uint32)
    matcher.unsafe_compute_mask_ptr(words.ctypes.data, words.nbytes)  # releases the GIL
    if matcher.is_error():
        return None
    bits = words.tobytes()
    if np.bitwise_count(words).sum() != 1:
        return Mask(bits, None)
    return Mask(bits, int.from_bytes(bits, "little").bit_length() - 1)
