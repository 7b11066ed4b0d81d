"""Where each translation goes. No input is ever written to, and no file is left half written.

With no -o, a translation goes beside its source, as notes.de.md. In a folder that -o names, it is
de/notes.md, so that links between documents still hold.
"""

import os
import secrets
import shutil
import stat
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from gateway.cli.translate.inputs import Input
from gateway.cli.usage_error import UsageError

FileIdentity = tuple[int, int]  # the same for all of a file's names and links
DESCRIPTOR_FOLDERS = ("/dev", "/dev/fd", "/proc/self/fd")


def path_beside(source: Path, label: str) -> Path:
    return _filled_in(source.with_name(f"{source.stem}.{label}{source.suffix}"))


def path_in(folder: Path, source: Input, label: str) -> Path:
    return _filled_in(folder / label / source.relative)


def _filled_in(path: Path) -> Path:
    """A gettext template is a catalogue once it has been translated."""
    if path.suffix.lower() == ".pot":
        return path.with_suffix(".po")
    return path


def check_outputs(
    outputs: Sequence[tuple[Input, Path | None]], inputs: Iterable[Path | None]
) -> None:
    """None is standard output, or among the inputs, standard input."""
    inputs_by_identity = {_identity(path, stream=0): path for path in inputs}
    sources_by_output: dict[str, Input] = {}
    for source, path in outputs:
        identity = _identity(path, stream=1)
        if identity and identity in inputs_by_identity:
            overwritten = inputs_by_identity[identity] or "on standard input"
            raise UsageError(
                f"Writing to {path or 'standard output'} would overwrite the input {overwritten}. "
                "Choose another place with -o."
            )
        if path is None:
            continue
        _check_writable(path)
        first = sources_by_output.setdefault(_canonical(path), source)
        if first is not source:
            raise UsageError(f"{first} and {source} would both be written to {path}.")


def _identity(path: Path | None, stream: int) -> FileIdentity | None:
    """Of a regular file. A terminal may well be both read and written."""
    with suppress(OSError):
        status = path.stat() if path else os.fstat(stream)
        if stat.S_ISREG(status.st_mode):
            return status.st_dev, status.st_ino
    return None


def _canonical(path: Path) -> str:
    if sys.platform == "linux":
        return os.path.realpath(path)
    return os.path.realpath(path).casefold()  # as their file systems usually do


def _check_writable(path: Path) -> None:
    if path.is_dir():
        raise UsageError(f"Cannot write {path}: it is a folder.")
    if _is_device(path):
        return
    existing = next(filter(Path.exists, Path(os.path.realpath(path)).parents))
    if not existing.is_dir():
        raise UsageError(f"Cannot write {path}: {existing} is not a folder.")
    if not os.access(existing, os.W_OK):
        raise UsageError(f"Cannot write {path}: {existing} is not writable.")


def _is_device(path: Path) -> bool:
    """Such as /dev/null or a pipe, which must not be replaced by a file."""
    if str(path.parent) in DESCRIPTOR_FOLDERS:
        return True  # /dev/stdout leads to a regular file, if the shell has opened one
    return path.exists() and not path.is_file()


def write_whole(path: Path, content: bytes) -> None:
    if _is_device(path):
        with path.open("ab") as device:
            device.write(content)
        return
    path = Path(os.path.realpath(path))
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".stateroom-{secrets.token_hex(8)}")
    try:
        with partial.open("xb") as file:
            if path.exists():
                shutil.copymode(path, partial)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
