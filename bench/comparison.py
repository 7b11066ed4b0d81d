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
    """They go first by turns, since the second finds the machine as the first has left it."""
    our_rates: list[float] = []
    their_rates: list[float] = []
    turns = [(ours, our_rates), (theirs, their_rates)]
    for round_ in range(rounds + warm_up):
        for trial, rates in turns:
            rates.append(trial(round_))
        turns.reverse()
    comparison = Comparison(work, our_rates[warm_up:], their_rates[warm_up:])
    print(comparison.row(), flush=True)
    return comparison
