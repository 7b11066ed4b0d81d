"""Qwen's M-RoPE: each rotary pair turns by one of a row's time, height and width.

The three are equal for text, so the axes change nothing in a prompt without pictures.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from backends.ops.rope import Rope, Settings

AXES = 3


def with_axes(rope: Rope, settings: Settings, default_sections: Sequence[int]) -> Rope:
    """The axes take turns, each for as many pairs as its section says. The time has the rest."""
    sections = settings.get("mrope_section", default_sections)
    axes = np.zeros(len(rope.frequencies), np.intp)
    for axis, count in enumerate(sections[:AXES]):
        axes[axis : AXES * count : AXES] = axis
    return replace(rope, axes=axes)
