"""What a draft costs, from the times of recent passes.

They are measured, since sizes mislead: on a GPU a small model with many layers is slow, and in a
mixture of experts each further row reads more weights. Times steer drafts, and so never a reply.
"""

from collections import defaultdict, deque
from dataclasses import dataclass

import numpy as np

from backends.protocol import Backend

RECENT_PASSES = 64
PASSES_BETWEEN_FITS = 8
STALE_AFTER = 512  # passes of other models; one that seemed too slow is then measured again
# Until they have been measured:
ASSUMED_ROW_SHARE = 0.05  # of a pass's fixed cost
ASSUMED_DRAFT_SHARE = 0.1  # of the model's pass


@dataclass(frozen=True)
class PassCost:
    fixed: float
    per_row: float

    def scaled(self, factor: float) -> "PassCost":
        return PassCost(self.fixed * factor, self.per_row * factor)


@dataclass(frozen=True)
class Prices:
    """For one stream. The unit is what a token takes without drafts, which is what a hit saves."""

    check: float  # a further row in the model's pass
    draft_pass: float  # its share of the fixed cost
    draft_row: float

    @property
    def guess(self) -> float:
        return self.draft_pass + self.draft_row + self.check


class PassCosts:
    def __init__(self) -> None:
        self._timings: defaultdict[Backend, _Timings] = defaultdict(_Timings)
        self._passes = 0

    def note_pass(self, backend: Backend, rows: int, seconds: float) -> None:
        self._passes += 1
        self._timings[backend].add(rows, seconds)
        self._timings[backend].stale_at = self._passes + STALE_AFTER
        for stale in [b for b, timings in self._timings.items() if timings.stale_at < self._passes]:
            self.forget(stale)

    def prices(self, model: Backend, draft_model: Backend, streams: int, drafting: int) -> Prices:
        """So many `streams` share the model's pass, and so many of them are `drafting`."""
        main = self._timings[model].cost
        draft = self._timings[draft_model].cost
        if not (main and draft):
            main = main or PassCost(1, ASSUMED_ROW_SHARE)
            draft = main.scaled(ASSUMED_DRAFT_SHARE)
        token = main.fixed / streams + main.per_row
        return Prices(main.per_row / token, draft.fixed / drafting / token, draft.per_row / token)

    def forget(self, backend: Backend) -> None:
        self._timings.pop(backend, None)


class _Timings:
    def __init__(self) -> None:
        self.cost: PassCost | None = None  # in seconds
        self.stale_at = 0
        self._recent: deque[tuple[int, float]] = deque(maxlen=RECENT_PASSES)
        self._passes = 0

    def add(self, rows: int, seconds: float) -> None:
        self._recent.append((rows, seconds))
        self._passes += 1
        if self._passes % PASSES_BETWEEN_FITS == 0:
            self.cost = self._fit()

    def _fit(self) -> PassCost:
        """Theil and Sen's line. Its medians ignore a pass that compiled, or was interrupted."""
        rows, seconds = np.array(self._recent).T
        more_rows = rows[:, None] - rows
        more_seconds = seconds[:, None] - seconds
        slopes = more_seconds[more_rows > 0] / more_rows[more_rows > 0]
        if not slopes.size:
            fixed = np.median(seconds) / (1 + ASSUMED_ROW_SHARE * rows[0])
            return PassCost(1, ASSUMED_ROW_SHARE).scaled(float(fixed))
        per_row = np.clip(np.median(slopes), 0, np.median(seconds / rows))
        fixed = max(np.median(seconds - per_row * rows), 0)
        return PassCost(float(fixed), float(per_row))
