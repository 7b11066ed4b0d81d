"""One row against the fastest peer. Heats find each peer's best flags, and then all take turns."""

import sys
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from statistics import median

from bench.comparison import Comparison, take_turns
from bench.servers import Server
from bench.speed.inputs import PLAIN, Inputs, Model
from bench.speed.peers import Needs, Peer, candidates

# A peer this far behind the heats' winner could not be the fastest, so the rounds leave it out.
QUALIFYING_SHARE = 0.75

Measure = Callable[[Server, int], float]  # from a server and the round's number to a rate


@dataclass(frozen=True)
class Race:
    work: str
    model: Model
    measure: Measure
    needs: Needs = field(default_factory=Needs)
    our_flags: tuple[str, ...] = PLAIN
    heat: Measure | None = None  # a shorter form of a measure that takes minutes
    heat_rounds: int = 2

    def run(self, inputs: Inputs) -> tuple[Comparison, Peer]:
        peers = self._finalists(inputs)
        with ExitStack() as stack:
            servers = [stack.enter_context(self.model.serve(*self.our_flags))]
            servers += [stack.enter_context(p.serve(self.model.path, self.needs)) for p in peers]
            for server in servers:
                self._warm_up(server)
            trials = [partial(self.measure, server) for server in servers]
            ours, *theirs = take_turns(trials, inputs.rounds)
        fastest, rates = max(zip(peers, theirs, strict=True), key=lambda pair: median(pair[1]))
        return Comparison(f"{self.work}, {self.model.name}", ours, rates), fastest

    def _finalists(self, inputs: Inputs) -> list[Peer]:
        best: dict[Peer, float] = {}
        for program in inputs.peers:
            rates = {peer: self._heat(peer) for peer in candidates(program, self.needs)}
            winner = max(rates, key=rates.__getitem__)
            best[winner] = rates[winner]
        needed = QUALIFYING_SHARE * max(best.values())
        return [peer for peer, rate in best.items() if rate >= needed]

    def _heat(self, peer: Peer) -> float:
        measure = self.heat or self.measure
        with peer.serve(self.model.path, self.needs) as server:
            self._warm_up(server)
            rate = median(measure(server, round_) for round_ in range(self.heat_rounds))
        print(f"  heat: {rate:.4g} for {peer}", file=sys.stderr, flush=True)
        return rate

    def _warm_up(self, server: Server) -> None:
        """A mapped file is read only as it is used."""
        server.stream(self.model.prompt(1000, 40), 4)
