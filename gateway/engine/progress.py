"""How much of one prompt has been read. The device thread writes it, and the event loop reads it.

It holds only numbers, and none of them goes back when a generator gives up its cache.
"""

from dataclasses import dataclass


@dataclass
class PromptProgress:
    length: int
    has_begun: bool = False
    read_tokens: int = 0  # the cached ones too
    cached_tokens: int = 0

    def note_pass(self, start: int, end: int) -> None:
        """Takes the positions that a pass has fed."""
        if not self.read_tokens:
            self.cached_tokens = start
        self.read_tokens = min(max(self.read_tokens, end), self.length)
