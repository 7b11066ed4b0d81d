"""How many tokens one model is fed in a step. It shrinks when passes fail, and grows back."""

PASSES_BEFORE_GROWTH = 16  # good passes before a larger step is tried again


class StepSize:
    def __init__(self, full: int) -> None:
        self.tokens = full
        self._full = full
        self._good_passes = 0
        self._passes_before_growth = PASSES_BEFORE_GROWTH
        self._has_grown = False

    def shrink(self, failed_rows: int) -> None:
        self.tokens = max(min(self.tokens, failed_rows) // 2, 1)
        if self._has_grown:  # a lasting limit must cost ever fewer failed passes
            self._passes_before_growth *= 2
        self._has_grown = False
        self._good_passes = 0

    def note_success(self, rows: int) -> None:
        if rows >= self._full:
            self.reset()
        self._good_passes += 1
        if self.tokens < self._full and self._good_passes >= self._passes_before_growth:
            self.tokens = min(2 * self.tokens, self._full)
            self._has_grown = True
            self._good_passes = 0

    def reset(self) -> None:
        """There is no limit after all."""
        self.tokens = self._full
        self._passes_before_growth = PASSES_BEFORE_GROWTH
        self._has_grown = False
