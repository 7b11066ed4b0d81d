"""One generator's pictures: whose rows it needs next, and where its passes must end.

A pass feeds rows of one picture at most, so a generator holds one picture's rows at a time.
"""

import sys
from collections.abc import Sequence
from dataclasses import replace

from backends.protocol import Floats, PictureRun
from gateway.engine.job import Picture


class PictureFeed:
    def __init__(self, pictures: Sequence[Picture]) -> None:
        self._pictures = pictures
        self._bare_runs = [run for picture in pictures for run in picture.runs]
        self._whole = [run.positions for run in self._bare_runs if run.bidirectional]
        self._held: Picture | None = None
        self.runs = self._bare_runs  # for a span; those of the held picture have their rows

    @property
    def longest_whole_run(self) -> int:
        return max(map(len, self._whole), default=0)

    def missing(self, position: int) -> Picture | None:
        """The picture that it must be given before it goes on from there."""
        picture = next(iter(self._pending(position)), None)
        return None if picture is self._held else picture

    def hold(self, picture: Picture, rows: Floats) -> None:
        filled: dict[PictureRun, PictureRun] = {}
        for run in picture.runs:
            filled[run] = replace(run, rows=rows[: len(run.positions)])
            rows = rows[len(run.positions) :]
        self._held = picture
        self.runs = [filled.get(run, run) for run in self._bare_runs]

    def release_passed(self, position: int) -> None:
        if self._held and position >= self._held.end:
            self.release()

    def release(self) -> None:
        self._held = None
        self.runs = self._bare_runs

    def whole_run_at(self, position: int) -> range | None:
        """The bidirectional run that holds the position. It is fed in one span."""
        return next((positions for positions in self._whole if position in positions), None)

    def chunk_end(self, position: int) -> int:
        """A pass that begins outside a bidirectional run must end here at the latest."""
        ends = [positions.start for positions in self._whole if positions.start > position]
        ends += [picture.start for picture in self._pending(position)[1:]]
        return min(ends, default=sys.maxsize)

    def _pending(self, position: int) -> list[Picture]:
        return [picture for picture in self._pictures if picture.end > position]
