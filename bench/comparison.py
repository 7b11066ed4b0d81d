"""Two contestants, measured in turns, so that a noisy machine treats both alike."""

from collections.abc import Callable
from dataclasses import dataclass
from statistics import median

HEADER = "| Work | Stateroom | Peer | Ratio (range) |\n|---|---|---|---|"

Trial = Callable[[int], float]  # from the round's number to a rate, where more is better


@dataclass(frozen=True)
class Comparison:
    work: str
    ours: list[float]
    theirs: list[float]

    @property
    def ratios(self) -> list[float]:
        return [a / b for a, b in zip(self.ours, self.theirs, strict=True)]

    def row(self) -> str:
        ratio = f"{median(self.ratios):.2f}× ({min(self.ratios):.2f} to {max(self.ratios):.2f})"
        return f"| {self.work} | {median(self.ours):.4g} | {median(self.theirs):.4g} | {ratio} |"


def compare(work: str, ours: Trial, theirs: Trial, rounds: int, warm_up: bool = True) -> Comparison:
    results = [(ours(round_), theirs(round_)) for round_ in range(rounds + warm_up)][warm_up:]
    comparison = Comparison(work, [a for a, _ in results], [b for _, b in results])
    print(comparison.row(), flush=True)
    return comparison
