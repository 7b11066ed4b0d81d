"""Results that are slow to make, kept between runs.

An entry is named by a hash of all that it depends on, so a stale one is never found. It carries
a checksum and appears in one rename, so a damaged or read-only cache only costs time.
"""

import hashlib
import logging
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from backends.protocol import LoadError

log = logging.getLogger(__name__)

_CHECKSUM_BYTES = hashlib.sha256().digest_size


class ChildFailed(Exception):  # noqa: N818
    def __init__(self, status: int, stderr: bytes) -> None:
        lines = stderr.decode(errors="replace").strip().splitlines()
        if status < 0:
            super().__init__(f"signal {-status}")
        else:
            super().__init__(lines[-1] if lines else f"exit {status}")
        self.status = status


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "stateroom"


def key_of(inputs: Iterable[bytes]) -> str:
    return hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in inputs)).hexdigest()


def cached(kind: str, inputs: Iterable[bytes], make: Callable[[], bytes]) -> bytes:
    path = cache_folder() / kind / key_of(inputs)
    content = _read(path)
    if content is None:
        content = make()
        try:
            write_atomically(path, hashlib.sha256(content).digest(), content)
        except OSError as fault:
            log.warning("Cannot keep %s in %s: %s", kind, path.parent, fault.strerror)
    return content


def run_module(module: str, *arguments: str, failure: str) -> bytes:
    """Runs a module in a subprocess, to keep its heavy imports out, and returns its output."""
    try:
        return child_output(module, arguments)
    except ChildFailed as cause:
        raise LoadError(f"{failure}: {cause}") from cause


def child_output(module: str, arguments: Sequence[str], timeout: float | None = None) -> bytes:
    """The module's first argument is the path that it must write its output to."""
    root = str(Path(__file__).parents[2])
    search_path = os.pathsep.join(filter(None, [root, os.environ.get("PYTHONPATH")]))
    childs_end, our_end = os.pipe()
    with (
        os.fdopen(childs_end) as lifeline,
        os.fdopen(our_end, "w"),
        tempfile.TemporaryDirectory() as folder,
    ):
        output = Path(folder, "output")
        result = subprocess.run(
            # -P keeps a `backends` folder in the user's working directory from shadowing ours.
            [sys.executable, "-P", "-m", "backends.system.child", module, str(output), *arguments],
            stdin=lifeline,
            env={**os.environ, "PYTHONPATH": search_path},
            capture_output=True,
            check=False,
            timeout=timeout,
        )
        if result.returncode != 0:
            raise ChildFailed(result.returncode, result.stderr)
        return output.read_bytes()


def _read(path: Path) -> bytes | None:
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    checksum = stored[:_CHECKSUM_BYTES]
    content = stored[_CHECKSUM_BYTES:]
    if hashlib.sha256(content).digest() != checksum:
        return None
    return content


def write_atomically(path: Path, *parts: bytes | memoryview) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        temporary = Path(folder, path.name)
        with temporary.open("wb") as file:
            file.writelines(parts)
        temporary.replace(path)
