"""Looks for inputs whose cost grows faster than their length, by repeating a piece of each.

It starts from the inputs that `bench.fuzz` has kept in the folder, and prints what it finds.
"""

import argparse
import logging
import random
import sys
import time
from collections.abc import Callable
from importlib import import_module
from pathlib import Path

SIZES = (1000, 8000, 64_000, 512_000)  # bytes
SUSPECT_GROWTH = 12  # for eight times the size
MOST_GROWTH = 24
NOTICEABLE_SECONDS = 0.5
QUICK_SECONDS = 0.03  # a ratio of such times is noise, and a larger size is cheap to try
HEADER_BYTES = 2  # they choose the format


def too_costly(check: Callable[[bytes], None], start: bytes, piece: bytes, end: bytes) -> str:
    before = 0.0
    for size in SIZES:
        began = time.thread_time()
        check(start + piece * (size // len(piece)) + end)
        seconds = time.thread_time() - began
        if before and seconds > max(MOST_GROWTH * before, NOTICEABLE_SECONDS):
            return f"{before:.2f} s, then {seconds:.2f} s for {size:,} bytes"
        if before and QUICK_SECONDS < seconds < SUSPECT_GROWTH * before:
            break
        before = seconds
    return ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", choices=["replies", "grammars", "documents"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seconds", type=float, default=600)
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)

    target = import_module(f"bench.fuzz.{arguments.target}")
    seeds = list(target.seeds())
    kept = [path.read_bytes() for path in (arguments.folder / arguments.target).glob("*")]
    kept = [data for data in kept if len(data) > HEADER_BYTES] or seeds
    for seed in seeds:  # some modules are imported on first use
        target.check(seed)
    deadline = time.monotonic() + arguments.seconds
    runs = 0
    faults = 0
    while time.monotonic() < deadline:
        data = random.choice(random.choice([seeds, kept]))
        first = random.randrange(HEADER_BYTES, len(data))
        last = first + random.choice([1, 1, 2, 3, 5, 8, 13, 40])
        parts = (data[:first], data[first:last], random.choice([data[last:], b""]))
        try:
            fault = too_costly(target.check, *parts)
        except Exception as error:
            fault = f"{error!r:.200}"
        runs += 1
        if fault:
            faults += 1
            print(f"{fault}\n  {parts!r}", flush=True)
    print(f"{runs:,} inputs, {faults} faults")
    sys.exit(bool(faults))


if __name__ == "__main__":
    main()
