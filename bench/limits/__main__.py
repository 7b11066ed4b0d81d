"""Grows each field of /openapi.json to a tenth of its limit, and to its limit.

The models are tiny, unless others are named. Other arguments go to the server.
It exits non-zero if a field breaks a promise.
"""

import argparse
import json
import re
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import psutil
from pydantic import ByteSize, TypeAdapter

from bench.limits.cases import Case, Cases
from bench.limits.meter import NO_ANSWER, Cost, measure
from bench.servers import STATEROOM, Server, launch
from bench.tiny_models import save_tiny_models
from gateway.http.json_structure import structure_bytes
from gateway.settings import Limits

LONGEST_WAIT = 0.25  # CPU seconds
MOST_GROWTH = 20  # for ten times the size; caches make large inputs somewhat slower
# Below these, the ratio of two measurements is noise.
LEAST_SECONDS = 0.05
LEAST_MEGABYTES = 20
OTHER_FIELDS = 2048  # bytes
HEADER = """\
| Field | Units | Status | CPU seconds: a tenth, all | MB: a tenth, all | Longest wait | Fault |
|---|---|---|---|---|---|---|"""

_LIMIT = re.compile(r"limit of (\d+)(?: characters)?, which --([\w-]+) sets")


def most_that_a_body_holds(case: Case, limits: Limits) -> int:
    if case.shape.most:
        return case.shape.most
    small, large = case.shape.make(1), case.shape.make(101)
    by_size = (limits.max_body_size - OTHER_FIELDS) * 100 // (len(large) - len(small))
    structure = structure_bytes(large) - structure_bytes(small)
    by_structure = (limits.max_json_structure - OTHER_FIELDS) * 100 // max(structure, 1)
    return min(by_size, by_structure)


def within(case: Case, count: int, limit: int, flag: str) -> int:
    """A lower count, after a refusal that names a limit."""
    written = case.shape.make(2).decode()
    unit = len(written) - len(case.shape.make(1).decode())
    if flag.endswith("size"):
        limit = (limit - OTHER_FIELDS) // max(len(written.encode()) - len(case.shape.make(1)), 1)
    elif flag in ("max-document", "max-prompt-length") and written.startswith('"'):
        limit = (limit - OTHER_FIELDS) // unit
    return limit if 0 < limit < count else count // 2


def run_case(server: Server, case: Case, limits: Limits) -> tuple[str, list[str]]:
    """Its row, and its faults. A refusal on the way to its limit must be cheap too."""
    count = most_that_a_body_holds(case, limits)
    costs = [measure(server, case.method, *case.request(count))]
    while count > 1 and (named := _LIMIT.search(costs[-1].answer)):
        count = within(case, count, int(named[1]), named[2])
        costs.append(measure(server, case.method, *case.request(count)))
    whole = costs[-1]
    tenth = whole
    if whole.status != NO_ANSWER:
        tenth = measure(server, case.method, *case.request(max(count // 10, 1)))
    wait = max(cost.wait for cost in [*costs, tenth])
    faults = list(faults_of(tenth, whole, wait, costs))
    cells = [
        str(case),
        f"{count:,}",
        str(whole.status),
        f"{tenth.seconds:.2f}, {whole.seconds:.2f}",
        f"{tenth.megabytes:.0f}, {whole.megabytes:.0f}",
        f"{wait:.2f}",
        "; ".join(faults),
    ]
    return f"| {' | '.join(cells)} |", faults


def faults_of(tenth: Cost, whole: Cost, wait: float, others: list[Cost]) -> Iterator[str]:
    for cost in [*others, tenth]:
        if cost.status >= 500 or cost.status == NO_ANSWER:
            yield cost.answer[:120]
    if wait > LONGEST_WAIT:
        yield "/health waited"
    if whole.seconds > MOST_GROWTH * max(tenth.seconds, LEAST_SECONDS):
        yield "time grows too fast"
    if whole.megabytes > MOST_GROWTH * max(tenth.megabytes, LEAST_MEGABYTES):
        yield "memory grows too fast"


def cases_of(server: Server, only: str) -> list[Case]:
    with server.connect() as connection:
        connection.request("GET", "/openapi.json")
        document = json.load(connection.getresponse())
    return [case for case in Cases(document) if re.search(only, str(case))]


def run_all(command: list[object], only: str, limits: Limits, memory_cap: int) -> Iterator[bool]:
    """Prints each row, and yields whether it has a fault. A server that dies is started again."""
    print(HEADER)
    waiting: list[Case] | None = None
    while waiting is None or waiting:
        with launch(*command) as server:
            process = psutil.Process(server.process.pid)
            cap = process.memory_info().data + memory_cap
            process.rlimit(psutil.RLIMIT_DATA, (cap, cap))
            waiting = cases_of(server, only) if waiting is None else waiting
            while waiting and server.is_ready():
                row, faults = run_case(server, waiting.pop(0), limits)
                print(row, flush=True)
                yield bool(faults)


def main() -> None:
    size = TypeAdapter(ByteSize).validate_python
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--models", nargs="+", help="for chat, translation, embedding and reranking"
    )
    parser.add_argument("--only", default="", help="a pattern for the first column")
    parser.add_argument("--memory-cap", type=size, default="3GB", help="beyond the server at rest")
    parser.add_argument("--max-body-size", type=size, default=Limits().max_body_size)
    arguments, flags = parser.parse_known_args()
    limits = Limits(max_body_size=arguments.max_body_size)
    with tempfile.TemporaryDirectory() as folder:
        models = arguments.models or save_tiny_models(Path(folder))
        command = [*STATEROOM, *models, "--max-body-size", int(limits.max_body_size), *flags]
        faults = list(run_all(command, arguments.only, limits, arguments.memory_cap))
    print(f"{len(faults)} cases, {sum(faults)} with a fault")
    sys.exit(any(faults) or not faults)


if __name__ == "__main__":
    main()
