"""Closes a reply's reasoning once its budget is spent, by forcing the tokens that close it.

What it forces depends only on the reply so far, so the reply still replays.
"""

from collections import deque
from typing import Literal

from gateway.engine.job import ReasoningBudget

# Past the budget, a model may finish a tag that it has begun: it may be closing or calling.
GRACE_TOKENS = 32


class ReasoningCloser:
    def __init__(self, budget: ReasoningBudget, *, has_grammar: bool) -> None:
        self._budget = budget
        self._has_grammar = has_grammar
        self._tracker = budget.new_tracker()
        self._state: Literal["watching", "closing", "done"] = "watching"
        self._forced: deque[int] = deque()
        self._tokens_left = budget.tokens
        self._close_if_due(mid_character=False)

    @property
    def forced_token(self) -> int | None:
        """The reply's next token, if the model has no say in it."""
        return self._forced[0] if self._forced else None

    def may_force_within(self, count: int) -> bool:
        """Whether any of the reply's next `count` tokens may be forced."""
        return self._state != "done" and count > self._tokens_left

    def add(self, text: str, *, mid_character: bool) -> None:
        """Takes the text of the reply's next token."""
        self._tokens_left -= 1
        if self._state == "closing":
            self._forced.popleft()
            if not self._forced:
                self._state = "done"
        elif self._state == "watching":
            self._tracker.add(text)
            self._close_if_due(mid_character=mid_character)

    def _close_if_due(self, *, mid_character: bool) -> None:
        if self._tracker.is_over:
            self._state = "done"
            return
        if self._tokens_left > 0 or not self._tracker.is_reasoning:
            return
        if mid_character and self._has_grammar:  # a grammar takes only whole characters
            return
        has_grace = self._tokens_left > -GRACE_TOKENS
        if has_grace and (mid_character or self._tracker.may_be_in_a_tag):
            return
        self._state = "closing"
        self._forced.extend(self._budget.closing_ids)
