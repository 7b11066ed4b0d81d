"""Servers of llama.cpp's kind, and the flags that may suit each of them best."""

import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from backends.system.resources import usable_cores
from bench.servers import Server, launch

Flags = tuple[str, ...]

DRAFT_TYPES = ("ngram-simple", "ngram-map-k", "ngram-mod")


@dataclass(frozen=True)
class Needs:
    """What a row asks of a server."""

    streams: int = 1
    context: int = 1024  # of each stream
    drafts: bool = False


@dataclass(frozen=True)
class Peer:
    program: Path
    flags: Flags

    def __str__(self) -> str:
        folders = [part for part in self.program.parts[:-1] if part not in ("build", "bin")]
        return " ".join([folders[-1], *self.flags])

    @contextmanager
    def serve(self, model: Path, needs: Needs) -> Iterator[Server]:
        slots = ("-np", needs.streams, "-c", needs.streams * needs.context)
        command = (self.program, "-m", model, "-t", usable_cores(), *slots, *self.flags)
        # With no cache of past prompts, it spends no time on copying them. It may write a log.
        with (
            tempfile.TemporaryDirectory() as folder,
            launch(*command, "--cache-ram", 0, cwd=Path(folder)) as server,
        ):
            yield server


def candidates(program: Path, needs: Needs) -> list[Peer]:
    """The program with each set of flags that is worth a trial."""
    usage = subprocess.run([program, "--help"], capture_output=True, text=True, check=False)
    if "--run-time-repack" in usage.stdout + usage.stderr:  # as ik_llama.cpp has
        choices: list[Flags] = [("-rtr",), ()]
    else:
        choices = [("-fa", "on"), ("-fa", "off")]
    if needs.drafts:
        choices = [(*choices[0], "--spec-type", kind) for kind in DRAFT_TYPES]
    return [Peer(program, flags) for flags in choices]
