"""Where keys and values lie in a page, for both the host and the kernels.

Each layer and head has its keys as panels of positions, [PAGE / panel, dim, panel], and then its
values as panels of columns, [dim / panel, PAGE, panel]. Both products of attention are then the
ordinary tile.

In 8 bits, each run of a key's elements has a float32 scale, and the scales of a panel come before
the run's codes. Each position in a panel of values has one scale before its codes.
"""

from dataclasses import dataclass
from typing import Literal

from backends.cache.kinds import PAGE
from backends.cpu.target import round_up

CacheType = Literal["float32", "float16", "q8"]

KEY_RUN = 32
SCALE_BYTES = 4
_ITEM_BYTES = {"float32": 4, "float16": 2, "q8": 1}


@dataclass(frozen=True)
class PageFormat:
    panel: int
    stored_as: CacheType

    @property
    def value_row_bytes(self) -> int:
        """One position in a panel of values."""
        scale_bytes = SCALE_BYTES if self.stored_as == "q8" else 0
        return scale_bytes + self.panel * _ITEM_BYTES[self.stored_as]

    @property
    def key_run_bytes(self) -> int:
        """In 8 bits, one run of each key in a panel."""
        return (SCALE_BYTES + KEY_RUN) * self.panel

    def key_panel_bytes(self, dim: int) -> int:
        if self.stored_as == "q8":
            return round_up(dim, KEY_RUN) // KEY_RUN * self.key_run_bytes
        return round_up(dim, self.panel) * self.panel * _ITEM_BYTES[self.stored_as]

    def keys_bytes(self, dim: int) -> int:
        """The keys of one head in one layer."""
        return PAGE // self.panel * self.key_panel_bytes(dim)

    def head_bytes(self, dim: int) -> int:
        value_panels = round_up(dim, self.panel) // self.panel
        return self.keys_bytes(dim) + value_panels * PAGE * self.value_row_bytes
