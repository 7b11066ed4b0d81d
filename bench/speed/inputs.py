"""The files and the text that every row of the benchmark works on."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path

from backends.checkpoint.checkpoint import Source
from backends.loader.open_checkpoint import open_checkpoint
from bench.servers import STATEROOM, Server, launch

FILES = {
    "135M Q8_0": "SmolLM2-135M-Instruct-Q8_0.gguf",
    "360M Q8_0": "SmolLM2-360M-Instruct-Q8_0.gguf",
    "1.7B Q8_0": "SmolLM2-1.7B-Instruct-Q8_0.gguf",
    "1.7B Q4_K_M": "SmolLM2-1.7B-Instruct-Q4_K_M.gguf",
    "1.7B IQ4_XS": "SmolLM2-1.7B-Instruct-IQ4_XS.gguf",
    "SmolLM3-3B Q8_0": "SmolLM3-3B-Q8_0.gguf",
}
PLAIN = ("--no-drafts", "--no-prefix-cache")
LINES_AN_EDIT = 6


class Model:
    def __init__(self, name: str, path: Path, text: str) -> None:
        self.name = name
        self.path = path
        self.checkpoint = open_checkpoint(Source(str(path)))
        self._ids = self.encode(text)

    def encode(self, text: str) -> list[int]:
        ids: list[int] = self.checkpoint.tokenizer.tokenizer.encode(text).ids
        return ids

    def prompt(self, number: int, length: int) -> list[int]:
        """Each number has another start, so that no cache helps."""
        return list(islice(cycle(self._ids), 37 * number, 37 * number + length))

    def serve(self, *flags: object) -> AbstractContextManager[Server]:
        return launch(*STATEROOM, self.path, "--backend", "cpu", *flags)


@dataclass(frozen=True)
class Inputs:
    folder: Path
    lines: list[str]
    peers: list[Path]
    rounds: int

    def model(self, name: str) -> Model:
        return Model(name, self.folder / FILES[name], "\n".join(self.lines))

    def edit_request(self, number: int) -> str:
        text = " ".join(self.lines[LINES_AN_EDIT * number :][:LINES_AN_EDIT])
        return f"Correct the spelling of this text:\n\n{text.replace(' the ', ' teh ', 2)}"
