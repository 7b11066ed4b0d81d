"""When the server looks for cyclic garbage among its old objects.

That pass holds the GIL while it visits every object, and one large request has millions. Python
would start it just when they pile up, so we start it instead, when they have gone.
"""

import gc
import sys
from collections.abc import Collection

DUE = 10  # passes over the younger objects, as Python has it
OVERDUE = 300  # then Python starts it after all
QUICK_TO_VISIT = 300_000  # blocks of memory


class Collector:
    def __init__(self) -> None:
        young, middle, _ = gc.get_threshold()
        gc.set_threshold(young, middle, OVERDUE)
        self._suspects: set[object] | None = None  # the requests that ran as objects piled up
        self._frozen_blocks = 0
        self._freeze()

    def collect_if_due(self, requests: Collection[object]) -> None:
        """`requests` are those that are being served now."""
        if gc.get_count()[2] < DUE:
            return
        if self._suspects is None:
            self._suspects = set(requests)
        if self._suspects.isdisjoint(requests) or self._is_quick():
            self._suspects = None
            gc.collect()
        if not requests and not self._is_quick():  # as after a load or an import
            self._freeze()

    def _is_quick(self) -> bool:
        blocks = sys.getallocatedblocks()
        self._frozen_blocks = min(self._frozen_blocks, blocks)  # frozen objects are still freed
        if blocks > self._frozen_blocks + QUICK_TO_VISIT:
            return False
        return gc.get_freeze_count() > 0  # to unload a model thaws everything

    def _freeze(self) -> None:
        """What is alive while no request runs is here to stay, and is not visited again."""
        gc.freeze()
        self._frozen_blocks = sys.getallocatedblocks()
