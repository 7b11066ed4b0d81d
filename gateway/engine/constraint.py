"""One generator's place in its grammar. Masks are computed off the device thread."""

from concurrent.futures import Executor, Future
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from llguidance import LLMatcher


class Constraint:
    def __init__(self, grammar: "LLMatcher", vocab_size: int, pool: Executor) -> None:
        """`grammar` is a matcher at its start. It is copied, so the job stays as it is."""
        self._words = -(-vocab_size // 32)
        self._pool = pool
        self._grammar = grammar
        self._matcher: LLMatcher | None = None
        self.mask: Future[bytes] = pool.submit(self._next_mask, None)

    def advance(self, token: int) -> None:
        self.mask = self._pool.submit(self._next_mask, token)

    def _next_mask(self, token: int | None) -> bytes:
        matcher = self._matcher or self._grammar.deep_copy()
        self._matcher = matcher
        if token is not None:
            matcher.consume_token(token)
        mask = np.zeros(self._words, np.uint32)
        matcher.unsafe_compute_mask_ptr(mask.ctypes.data, mask.nbytes)  # releases the GIL
        if matcher.is_error():
            # The rest of its message quotes the reply, which must stay out of the log.
            raise ValueError(f"the grammar cannot go on ({matcher.stop_reason()})")
        return mask.tobytes()
