"""Fuzzes one parser with Atheris. It goes on past a fault, and prints each new one with its input.

It exits non-zero if it found any. The folder keeps the inputs that reached new code.
"""

import argparse
import logging
import os
import sys
import time
import traceback
from collections.abc import Callable
from importlib import import_module
from pathlib import Path

import atheris

TARGETS = ("gguf", "replies", "grammars", "documents")
LONGEST_INPUT = 600  # bytes
HANG_SECONDS = 20


def surviving(check: Callable[[bytes], None], seconds: float) -> Callable[[bytes], None]:
    places = set()
    deadline = time.monotonic() + seconds
    runs = 0

    def run(data: bytes) -> None:
        nonlocal runs
        runs += 1
        try:
            check(data)
        except Exception as fault:
            frame = traceback.extract_tb(fault.__traceback__)[-1]
            place = f"{type(fault).__name__} at {frame.filename}:{frame.lineno}"
            if place not in places:
                places.add(place)
                print(f"{place}: {fault!s:.300}\n  {data!r}", flush=True)
        if time.monotonic() > deadline:
            print(f"{runs:,} inputs, {len(places)} faults", flush=True)
            os._exit(bool(places))  # libFuzzer would count an exception as a crash

    return run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", choices=TARGETS)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seconds", type=float, default=600)
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)

    with atheris.instrument_imports(include=["gateway", "backends"]):
        target = import_module(f"bench.fuzz.{arguments.target}")
        seeds = list(target.seeds())
        for seed in seeds:  # some modules are imported on first use
            target.check(seed)
    corpus = arguments.folder / arguments.target
    corpus.mkdir(parents=True, exist_ok=True)
    for index, seed in enumerate(seeds):
        (corpus / f"seed-{index}").write_bytes(seed)
    options = [f"-max_len={LONGEST_INPUT}", f"-timeout={HANG_SECONDS}"]
    options.append(f"-artifact_prefix={arguments.folder}/")
    atheris.Setup([sys.argv[0], str(corpus), *options], surviving(target.check, arguments.seconds))
    atheris.Fuzz()


if __name__ == "__main__":
    main()
