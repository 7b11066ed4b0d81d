"""A model on its way into memory, and the models that must leave for it."""

import asyncio
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal

from gateway.catalog.catalog import Entry


@dataclass(eq=False)
class Load:
    name: str
    number: int  # loads and leases are numbered together, in the order of asking
    task: asyncio.Task[None] = field(init=False)
    step: Literal["opening", "making_room", "reading_weights"] = "opening"
    started_at: float = field(default_factory=time.monotonic)
    waiters: int = 0
    victims: Sequence[Entry] = ()

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.started_at

    def choose_victims(
        self, loaded: Sequence[Entry], excess: int, is_busy: Callable[[Entry], bool]
    ) -> None:
        """Idle models go first, the least recently used before the others.

        Among busy ones it keeps its choice, or their users could keep it waiting by turns.
        """
        order = sorted(loaded, key=lambda e: (is_busy(e), e not in self.victims, e.last_used))
        victims = []
        for entry in order:
            if excess > 0:
                victims.append(entry)
                excess -= entry.size
        # A large one that had to be taken may make room enough without the small ones before it.
        for entry in victims[::-1]:
            if excess + entry.size <= 0:
                victims.remove(entry)
                excess += entry.size
        self.victims = victims

    def bars(self, entry: Entry) -> bool:
        """Whether new requests for that model must wait, or else it might never be idle.

        While a request from before this load still runs, the load must wait anyway.
        """
        if not (self.waiters and entry in self.victims):
            return False
        return all(lease > self.number for victim in self.victims for lease in victim.leases)
