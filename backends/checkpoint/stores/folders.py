"""Where Ollama and LM Studio keep their models. A folder that cannot be read counts as empty."""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from backends.checkpoint.hub.folder import read_json
from backends.protocol import LoadError

OLLAMA_SERVICE_FOLDER = Path("/usr/share/ollama/.ollama/models")
# RuntimeError is for a user who has no home.
_UNREADABLE = (OSError, RuntimeError, ValueError, LoadError)


def ollama_folders() -> list[Path]:
    """Each has `manifests` and `blobs`."""
    if moved := os.environ.get("OLLAMA_MODELS", "").strip().strip("\"'"):
        return [_absolute(moved)]
    folders = [_absolute("~/.ollama/models")]
    if sys.platform == "linux":
        folders.append(OLLAMA_SERVICE_FOLDER)
    return folders


def lm_studio_homes() -> list[Path]:
    if moved := os.environ.get("LM_STUDIO_HOME"):
        return [_absolute(moved)]
    with suppress(*_UNREADABLE):
        if pointed_to := _absolute("~/.lmstudio-home-pointer").read_text("utf-8").strip():
            return [_absolute(pointed_to)]
    return [_absolute("~/.cache/lm-studio"), _absolute("~/.lmstudio")]  # in LM Studio's order


def lm_studio_downloads(home: Path) -> Path:
    with suppress(*_UNREADABLE):
        moved = read_json(home / "settings.json").get("downloadsFolder")
        if moved and isinstance(moved, str):
            return _absolute(moved)
    return home / "models"


def store_folders() -> list[Path]:
    return [*ollama_folders(), *map(lm_studio_downloads, lm_studio_homes())]


def forbidden_folders() -> list[Path]:
    """Those that may hold models, but that this user may not read."""
    forbidden = []
    for folder in store_folders():
        try:
            os.scandir(folder).close()
        except PermissionError:
            forbidden.append(folder)
        except _UNREADABLE:
            continue
    return forbidden


def paths_below(folder: Path, depth: int) -> Iterator[Path]:
    """Those that are exactly so deep, in order, and not hidden."""
    try:
        children = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    except _UNREADABLE:
        return
    for child in children:
        if depth == 1:
            yield child
        else:
            yield from paths_below(child, depth - 1)


def is_file(path: Path) -> bool:
    return os.path.isfile(path)  # noqa: PTH113 - unlike pathlib's, it never raises


def _absolute(path: str) -> Path:
    return Path(os.path.expanduser(path)).absolute()  # noqa: PTH111 - it never raises
