"""Servers of llama.cpp's kind, and the flags that may suit each of them best."""

import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from backends.system.resources import usable_cores
from bench.servers import Server, launch

# The flags that are worth a trial, for each kind of server.
LLAMA_CPP = ("-fa on", "-fa off")
LLAMA_CPP_DRAFTS = (
    "--spec-type ngram-simple",
    "--spec-type ngram-simple --spec-ngram-simple-size-n 4",
    "--spec-type ngram-map-k",
    "--spec-type ngram-mod",
)
IK_LLAMA_CPP = ("-rtr", "-rtr -mqkv", "")
IK_LLAMA_CPP_DRAFTS = (
    "-rtr --spec-type ngram-simple",
    "-rtr --spec-type ngram-simple:ngram_size_n=4",
    "-rtr --spec-type ngram-mod:n_max=64,n_min=2,ngram_size_n=8",
    "-rtr --spec-type suffix",
)


@dataclass(frozen=True)
class Needs:
    """What a row asks of a server."""

    streams: int = 1
    context: int = 1024  # of each stream
    drafts: bool = False


@dataclass(frozen=True)
class Peer:
    program: Path
    flags: str = ""

    def __str__(self) -> str:
        folders = [part for part in self.program.parts[:-1] if part not in ("build", "bin")]
        return f"{folders[-1]} {self.flags}".strip()

    @contextmanager
    def serve(self, model: Path, needs: Needs) -> Iterator[Server]:
        slots = ("-np", needs.streams, "-c", needs.streams * needs.context)
        command = (self.program, "-m", model, "-t", usable_cores(), *slots)
        # With no cache of past prompts, it spends no time on copying them.
        flags = ("--cache-ram", 0, "--no-warmup", *self.flags.split())
        with (
            tempfile.TemporaryDirectory() as folder,  # it may write a log
            launch(*command, *flags, cwd=Path(folder)) as server,
        ):
            yield server


def candidates(program: Path, needs: Needs) -> list[Peer]:
    """The program with each set of flags that is worth a trial."""
    usage = subprocess.run([program, "--help"], capture_output=True, text=True, check=False)
    choices: tuple[str, ...]
    if "--run-time-repack" in usage.stdout + usage.stderr:
        choices = IK_LLAMA_CPP_DRAFTS if needs.drafts else IK_LLAMA_CPP
    else:
        choices = LLAMA_CPP_DRAFTS if needs.drafts else LLAMA_CPP
    return [Peer(program, flags) for flags in choices]
