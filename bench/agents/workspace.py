"""A scratch home and project for one client, and the two turns that it must get through."""

import os
import secrets
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from bench.agents.scripted import report

FILES = ("first.txt", "second.txt")
QUESTIONS = [f"Read the file {name}" for name in FILES]
TIMEOUT_SECONDS = 300


class Workspace:
    def __init__(self, folder: Path) -> None:
        self.home = Path(tempfile.mkdtemp(dir=folder))
        self.project = self.home / "project"
        self.project.mkdir()
        self.code_words = [f"code-{secrets.token_hex(4)}" for _ in FILES]
        for name, word in zip(FILES, self.code_words, strict=True):
            (self.project / name).write_text(word + "\n")

    def write(self, path_in_home: str, text: str) -> None:
        path = self.home / path_in_home
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)

    def run(self, *command: object, **variables: str) -> str:
        """The client sees none of the user's keys or settings."""
        result = subprocess.run(
            list(map(str, command)),
            cwd=self.project,
            env={"HOME": str(self.home), "PATH": os.environ["PATH"], "DO_NOT_TRACK": "1"}
            | variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=TIMEOUT_SECONDS,
            check=False,
        )
        if result.returncode:
            raise RuntimeError((result.stdout + result.stderr)[-250:])
        return result.stdout

    def check(self, answers: Sequence[str]) -> str:
        expected = [report(turn, self.code_words[:turn]) for turn in (1, 2)]
        assert [answer.strip() for answer in answers] == expected, answers
        return expected[-1]


def npm_install(folder: Path, *packages: str) -> Path:
    """Gives the `node_modules` in the folder. Packages that are there already are kept."""
    modules = folder / "node_modules"
    if missing := [name for name in packages if not (modules / name).exists()]:
        subprocess.run(["npm", "install", "--silent", "--prefix", folder, *missing], check=True)
    return modules
