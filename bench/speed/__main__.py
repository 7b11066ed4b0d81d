"""Stateroom against the fastest of some peers, and against itself, in one run.

Contestants have the same file, threads and token ids, and they take turns. Drafts and the prefix
cache are off, except in the rows that are about them.
"""

import argparse
from collections.abc import Callable, Iterable
from pathlib import Path

from bench.comparison import NOTED_HEADER, Comparison
from bench.speed import against_peers, agent_work, chart, costs, other_peers
from bench.speed.inputs import FILES, Inputs

Part = Callable[[Inputs], Iterable[Comparison | str]]

AGAINST_PEERS: list[Part] = [
    against_peers.decode,
    against_peers.prompt,
    against_peers.streams,
    against_peers.long_context,
    against_peers.long_prompt,
    against_peers.editing,
]
TABLE: list[Part] = [*AGAINST_PEERS, agent_work.tools, agent_work.draft_model, agent_work.restart]
FURTHER: list[Part] = [
    other_peers.translation,
    other_peers.start,
    costs.overhead,
    costs.schema,
    costs.quantised_cache,
    costs.second_turn,
    costs.gaps,
    costs.growth,
]
PARTS = {part.__name__: part for part in TABLE + FURTHER}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help=f"with {', '.join(FILES.values())}")
    parser.add_argument("text", type=Path, help="200 English sentences, one a line")
    parser.add_argument(
        "peers", type=Path, nargs="+", help="native builds of llama-server, or of its forks"
    )
    parser.add_argument(
        "--only",
        nargs="+",
        choices=PARTS,
        default=[part.__name__ for part in TABLE],
        help="by default, those up to restart",
    )
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--chart", type=Path, help="an SVG file for the rows against those peers")
    arguments = parser.parse_args()

    inputs = Inputs(
        arguments.folder.absolute(),
        arguments.text.read_text("utf-8").splitlines(),
        [program.absolute() for program in arguments.peers],
        arguments.rounds,
    )
    print(NOTED_HEADER)
    charted = []
    for part in map(PARTS.__getitem__, arguments.only):
        for result in part(inputs):
            print(result if isinstance(result, str) else result.row(), flush=True)
            if isinstance(result, Comparison) and part in AGAINST_PEERS:
                charted.append(result)
    if arguments.chart:
        chart.draw(charted, arguments.chart)


if __name__ == "__main__":
    main()
