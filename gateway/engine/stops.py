"""Finds stop strings in a text that arrives in pieces. How it was cut makes no difference."""

from collections.abc import Sequence


class StopMatcher:
    def __init__(self, stops: Sequence[str]) -> None:
        self.found: str | None = None
        self._stops = stops
        self._held = ""

    def add(self, piece: str, *, may_stop: bool = True) -> str:
        """Returns the text that can no longer become part of a stop string.

        Unless it `may_stop`, a stop string that ends within this piece is only text.
        """
        if self.found is not None:
            return ""
        text = self._held + piece
        matches = self._matches(text, ending_after=len(self._held)) if may_stop else []
        self._held = ""
        if matches:
            _, start, self.found = min(matches)  # the one that is complete first
            return text[:start]
        start = partial_match_start(text, self._stops)
        self._held = text[start:]
        return text[:start]

    def flush(self) -> str:
        held = self._held
        self._held = ""
        return held

    def _matches(self, text: str, ending_after: int) -> list[tuple[int, int, str]]:
        """For each stop string that is there: its end, its start and itself."""
        matches = []
        for stop in self._stops:
            start = text.find(stop, max(ending_after + 1 - len(stop), 0))
            if start >= 0:
                matches.append((start + len(stop), start, stop))
        return matches


def partial_match_start(text: str, markers: Sequence[str]) -> int:
    """Where the longest end of the text begins that may yet grow into one of the markers."""
    longest = max(map(len, markers), default=0)
    for start in range(max(0, len(text) - longest), len(text)):
        ending = text[start:]
        if any(marker.startswith(ending) for marker in markers):
            return start
    return len(text)
