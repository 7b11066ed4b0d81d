"""Contestants, measured in turns, so that a noisy machine treats all alike."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from statistics import median

HEADER = "| Work | Stateroom | Peer | Ratio (range) |\n|---|---|---|---|"
NOTED_HEADER = "| Work | Stateroom | Other | Ratio (range) | The other |\n|---|---|---|---|---|"

Trial = Callable[[int], float]  # from the round's number to a rate, where more is better


@dataclass(frozen=True)
class Comparison:
    work: str
    ours: list[float]
    theirs: list[float]
    note: str = ""  # on who they are

    @property
    def ratios(self) -> list[float]:
        return [a / b for a, b in zip(self.ours, self.theirs, strict=True)]

    def noted(self, note: str) -> "Comparison":
        return replace(self, note=note)

    def row(self) -> str:
        ratio = f"{median(self.ratios):.2f}× ({min(self.ratios):.2f} to {max(self.ratios):.2f})"
        row = f"| {self.work} | {median(self.ours):.4g} | {median(self.theirs):.4g} | {ratio} |"
        return f"{row} {self.note} |" if self.note else row


def take_turns(trials: Sequence[Trial], rounds: int) -> list[list[float]]:
    """Each one's rates. They go first by turns, since each finds what the one before has left."""
    rates: list[list[float]] = [[] for _ in trials]
    turns = list(zip(trials, rates, strict=True))
    for round_ in range(rounds):
        for trial, own in turns:
            own.append(trial(round_))
        turns.append(turns.pop(0))
    return rates


def measure(work: str, ours: Trial, theirs: Trial, rounds: int, warm_up: bool = True) -> Comparison:
    our_rates, their_rates = take_turns([ours, theirs], rounds + warm_up)
    return Comparison(work, our_rates[warm_up:], their_rates[warm_up:])


def compare(work: str, ours: Trial, theirs: Trial, rounds: int, warm_up: bool = True) -> None:
    print(measure(work, ours, theirs, rounds, warm_up).row(), flush=True)
