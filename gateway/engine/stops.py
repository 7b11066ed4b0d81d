"""Finds stop strings in a text that arrives in pieces. How it was cut makes no difference."""

from collections.abc import Sequence


class StopMatcher:
    def __init__(self, stops: Sequence[str]) -> None:
        self.found: str | None = None
        self._stops = stops
        self._held = ""

    def add(self, piece: str) -> str:
        """Returns the text that can no longer become part of a stop string."""
        if self.found is not None:
            return ""
        text = self._held + piece
        self._held = ""
        matches = [(at + len(s), at, s) for s in self._stops if (at := text.find(s)) >= 0]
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


def partial_match_start(text: str, markers: Sequence[str]) -> int:
    """Where the longest end of the text begins that may yet grow into one of the markers."""
    longest = max(map(len, markers), default=0)
    for start in range(max(0, len(text) - longest), len(text)):
        ending = text[start:]
        if any(marker.startswith(ending) for marker in markers):
            return start
    return len(text)
