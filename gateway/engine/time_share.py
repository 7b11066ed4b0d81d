"""How much of the device an encoder gets beside the generators: as much time as they have had.

Time decides only when a layer runs, and never what is in a pass, so it changes no result.
"""

import time
from collections.abc import Callable


class TimeShare:
    def __init__(self, advance: Callable[[], bool]) -> None:
        """`advance` runs one layer. It returns False if there is none to run."""
        self._advance = advance
        self._credit = 0.0  # seconds; a layer that overdraws it is paid for in the next steps

    def run(self, seconds: float) -> bool:
        """Grants so much more time. Returns whether there may be work left."""
        self._credit += seconds
        while self._credit > 0:
            began = time.perf_counter()
            if not self._advance():
                self._credit = 0
                return False
            self._credit -= time.perf_counter() - began
        return True
