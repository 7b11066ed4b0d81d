"""How a model's guesses have fared in one reply: how likely the next is, and whether it pays."""

# The record starts as if so many guesses had been made, and remembers about so many.
PRIOR_GUESSES = 8
REMEMBERED_GUESSES = 32
PRIOR_HIT_RATE = 0.6

# A model that does not pay may still try, for this share of the reply's time.
ALLOWANCE = 1 / 64
MAX_SAVINGS = 4.0  # in the unit of prices


class DraftRecord:
    def __init__(self) -> None:
        self.hit_rate = PRIOR_HIT_RATE
        self.savings = 0.0  # what is left of the allowance, and of the time that hits have saved
        self._correction = 0.0  # by how much the hits have exceeded the model's confidence
        self._guesses = PRIOR_GUESSES

    def chance(self, confidence: float) -> float:
        """Of a guess to which the draft model gave this probability."""
        return min(max(confidence + self._correction, 0), 1)

    def note_guess(self, confidence: float, *, hit: bool) -> None:
        self._guesses = min(self._guesses + 1, REMEMBERED_GUESSES)
        self.hit_rate += (hit - self.hit_rate) / self._guesses
        self._correction += (hit - confidence - self._correction) / self._guesses

    def note_step(self, tokens: int, hits: int, cost: float) -> None:
        savings = self.savings + ALLOWANCE * tokens + hits - cost
        self.savings = min(max(savings, 0), MAX_SAVINGS)
