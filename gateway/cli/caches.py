"""`stateroom cache`: what Stateroom keeps on disk beside the models. It can all be made again."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from backends.protocol import LoadError
from backends.system.cache_usage import bytes_under, entries_by_kind
from backends.system.disk_cache import cache_folder
from gateway.cli.table import print_table, readable_size
from gateway.cli.terminal import confirm, say
from gateway.cli.usage_error import UsageError
from gateway.engine.disk.page_files import SUBFOLDER
from gateway.settings import Settings

CONTENTS = {
    "weights": "weights, packed for the CPU kernels",
    "kernels": "compiled CPU kernels",
    "kernel-trials": "verdicts on the GPU kernels",
    "tokenizers": "converted tokenizers",
    "digests": "checksums of files",
    "model_types": "the families that transformers knows",
    "prefixes": "keys and values of earlier prompts",
}


@dataclass(frozen=True)
class Cache:
    kind: str
    folder: Path
    entries: list[Path]
    size: int


def own_caches(settings: Settings) -> list[Cache]:
    """Those that hold anything, the largest first."""
    kinds = entries_by_kind()
    if settings.prefix_folder:
        kinds["prefixes"] = list((settings.prefix_folder.expanduser() / SUBFOLDER).glob("*"))
    caches = [
        Cache(kind, entries[0].parent, entries, sum(map(bytes_under, entries)))
        for kind, entries in kinds.items()
        if entries
    ]
    return sorted(caches, key=lambda cache: -cache.size)


def total_size(caches: Sequence[Cache]) -> str:
    return readable_size(sum(cache.size for cache in caches))


def list_caches(settings: Settings) -> None:
    caches = own_caches(settings)
    if not caches:
        print(f"Nothing is cached in {cache_folder()}.")
        return
    _print(caches)
    say(f"\n{total_size(caches)} in all. `stateroom cache clear [KIND...]` removes it.")


def clear_caches(kinds: Sequence[str], settings: Settings, *, ask: bool) -> bool:
    """With no kinds, all go. Returns False if the user would rather not."""
    caches = own_caches(settings)
    known = CONTENTS.keys() | {cache.kind for cache in caches}
    if unknown := set(kinds) - known:
        raise UsageError(
            f"There is no cache {min(unknown)}. There are: {', '.join(sorted(known))}."
        )
    if "prefixes" in kinds and not settings.prefix_folder:
        raise UsageError("Say where the prefixes are, with --prefix-folder.")
    caches = [cache for cache in caches if cache.kind in kinds or not kinds]
    if not caches:
        print("There is nothing to remove.")
        return True
    _print(caches)
    if ask and not confirm(f"Remove {total_size(caches)}? The next start will be slower."):
        say("Nothing was removed.")
        return False
    for cache in caches:
        for entry in cache.entries:
            _delete(entry)
    print(f"Removed {total_size(caches)}.")
    return True


def _print(caches: Sequence[Cache]) -> None:
    rows = [
        (cache.kind, readable_size(cache.size), CONTENTS.get(cache.kind, "-"), cache.folder)
        for cache in caches
    ]
    print_table([("KIND", "SIZE", "HOLDS", "FOLDER"), *rows], right={1})


def _delete(entry: Path) -> None:
    try:
        if entry.is_dir() and not entry.is_symlink():
            shutil.rmtree(entry)
        else:
            entry.unlink()
    except FileNotFoundError:
        pass  # a running server prunes its caches too
    except OSError as fault:
        raise LoadError(f"Cannot remove {entry}: {fault.strerror}") from fault
