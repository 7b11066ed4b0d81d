"""The comparisons as a bar chart."""

from collections.abc import Sequence
from pathlib import Path
from statistics import median

import matplotlib.pyplot as plt

from bench.comparison import Comparison


def draw(comparisons: Sequence[Comparison], path: Path) -> None:
    rows = list(reversed(comparisons))
    ratios = [median(row.ratios) for row in rows]
    spreads = [(m - min(r.ratios), max(r.ratios) - m) for r, m in zip(rows, ratios, strict=True)]
    with plt.rc_context({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9}):
        figure, axes = plt.subplots(figsize=(7.5, 0.27 * len(rows) + 0.9), layout="constrained")
        errors = list(zip(*spreads, strict=True))
        bars = axes.barh([row.work for row in rows], ratios, xerr=errors, color="#3b7ea1")
        axes.bar_label(bars, [f"{ratio:.1f}×" for ratio in ratios], padding=4)
        axes.axvline(1, color="#444", linewidth=1)
        axes.set_xlabel("Times the speed of the fastest peer, with its best flags")
        axes.spines[["top", "right"]].set_visible(False)
        axes.margins(x=0.08, y=0.01)
        figure.savefig(path, metadata={"Date": None, "Creator": None})
