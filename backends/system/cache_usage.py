"""What the disk cache holds. Only entries that we named count, so nothing else is ever deleted."""

import re
import stat
from contextlib import suppress
from pathlib import Path

from backends.system.disk_cache import cache_folder

_KEY = re.compile("[0-9a-f]{64}")


def entries_by_kind() -> dict[str, list[Path]]:
    """An entry is a file, or a folder of files."""
    kinds: dict[str, list[Path]] = {}
    for entry in sorted(cache_folder().glob("*/*")):
        if _KEY.fullmatch(entry.name):
            kinds.setdefault(entry.parent.name, []).append(entry)
    return kinds


def bytes_under(path: Path) -> int:
    """Links count for nothing, and neither does a file that a server deletes meanwhile."""
    if path.is_symlink():
        return 0
    total = 0
    for file in (path, *path.rglob("*")):
        with suppress(OSError):
            facts = file.lstat()
            if stat.S_ISREG(facts.st_mode):
                total += facts.st_size
    return total
