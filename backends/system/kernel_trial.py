"""Has a child process try a GPU's kernels, since a bad one can poison the process that runs it.

The child is a module. It gets an output path and the arguments, and writes there what is wrong
with the kernels, or nothing. It exits with TRY_AGAIN if the fault is not theirs.
"""

import logging
import signal
import subprocess
from collections.abc import Iterable, Sequence
from pathlib import Path

from backends.system.disk_cache import ChildFailed, cache_folder, cached, child_output

log = logging.getLogger(__name__)

TRY_AGAIN = 75
TIMEOUT = 900  # seconds
_KIND = "kernel-trials"
_INTERRUPTED = (TRY_AGAIN, -signal.SIGINT, -signal.SIGTERM, -9)  # Windows has no SIGKILL


def trial_fault(
    module: str, arguments: Sequence[str], *, sources: Path, versions: Iterable[str]
) -> str | None:
    """Why the kernels cannot be trusted, if they cannot.

    The verdict is kept until the arguments, the `versions` or a file in `sources` change.
    """

    def verdict() -> bytes:
        log.info("Trying the GPU kernels on this machine; later starts skip this")
        try:
            return child_output(module, arguments, timeout=TIMEOUT)
        except subprocess.TimeoutExpired:
            return f"their trial did not end in {TIMEOUT} seconds".encode()
        except ChildFailed as failure:
            if failure.status in _INTERRUPTED:
                raise
            return f"their trial crashed ({failure})".encode()

    files = [path.read_bytes() for path in sorted(sources.rglob("*")) if _is_source(path)]
    names = [name.encode() for name in (module, *arguments, *versions)]
    try:
        fault = cached(_KIND, [*names, *files], verdict).decode()
    except ChildFailed as failure:
        return f"their trial could not finish ({failure})"
    if not fault:
        return None
    return f"{fault}; to try them again, delete {cache_folder() / _KIND}"


def _is_source(path: Path) -> bool:
    return path.suffix in (".py", ".metal")
