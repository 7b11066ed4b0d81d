"""Grows each field of /openapi.json to a tenth of its limit, and to its limit.

The models are tiny. Other arguments go to the server.
It exits non-zero if a field breaks a promise.
"""

import argparse
import json
import os
import re
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import psutil
from pydantic import ByteSize, TypeAdapter

from bench.limits.cases import Case, Cases
from bench.limits.trial import HEADER, Trial
from bench.servers import STATEROOM, Server, launch
from bench.tiny_models import save_long_reader, save_tiny_models

# Memory that one case left to malloc would hide what the next one takes.
MALLOC = {"MALLOC_MMAP_THRESHOLD_": str(2**22), "MALLOC_TRIM_THRESHOLD_": str(2**22)}


def cases_of(server: Server, only: str, stream: bool) -> list[Case]:
    with server.connect() as connection:
        connection.request("GET", "/openapi.json")
        cases = list(Cases(json.load(connection.getresponse())))
    if stream:
        cases = [replace(case, body=case.body | {"stream": True}) for case in cases if case.body]
    return [case for case in cases if re.search(only, str(case))]


def run_all(command: list[object], arguments: argparse.Namespace) -> Iterator[Trial]:
    """A server that dies is started again."""
    waiting: list[Case] | None = None
    while waiting is None or waiting:
        with launch(*command) as server:
            process = psutil.Process(server.process.pid)
            cap = process.memory_info().data + arguments.memory_cap
            process.rlimit(psutil.RLIMIT_DATA, (cap, cap))
            # A model's first grammar indexes its vocabulary, which is a cost of loading it.
            server.post("/v1/completions", model="reader", prompt="a", regex="a", max_tokens=1)
            if waiting is None:
                waiting = cases_of(server, arguments.only, arguments.stream)
            while waiting and server.is_ready():
                yield Trial(server, waiting.pop(0))


def summary(trials: list[Trial]) -> str:
    served = sum(trial.can_be_served for trial in trials)
    faulty = sum(bool(trial.faults()) for trial in trials)
    longest = max(trials, key=lambda trial: trial.wait)
    largest = max(trials, key=lambda trial: trial.megabytes)
    return (
        f"{len(trials)} cases: {served} served up to a limit, the others refused at any size. "
        f"{faulty} have a fault.\n"
        f"Longest wait: {longest.wait:.2f} s, {longest.case}\n"
        f"Most memory: {largest.megabytes:.0f} MB, {largest.case}"
    )


def main() -> None:
    size = TypeAdapter(ByteSize).validate_python
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="a pattern for the first column")
    parser.add_argument("--stream", action="store_true", help="ask for streams")
    parser.add_argument("--memory-cap", type=size, default="3GB", help="beyond the server at rest")
    arguments, flags = parser.parse_known_args()
    os.environ.update(MALLOC)
    trials = []
    print(HEADER)
    with tempfile.TemporaryDirectory() as folder:
        models = [*save_tiny_models(Path(folder)), save_long_reader(Path(folder, "reader"))]
        # A shorter prompt would find itself in the cache, and so seem to cost nothing.
        for trial in run_all([*STATEROOM, *models, "--no-prefix-cache", *flags], arguments):
            print(trial.row(), flush=True)
            trials.append(trial)
    if not trials:
        sys.exit("No case matches --only.")
    print(summary(trials))
    sys.exit(any(trial.faults() for trial in trials))


if __name__ == "__main__":
    main()
