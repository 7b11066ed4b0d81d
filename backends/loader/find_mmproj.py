"""Finds the mmproj file of GGUF weights, beside them or in their repository."""

from functools import partial
from pathlib import Path

from backends.checkpoint.gguf.header import Header
from backends.checkpoint.hub.files import ModelFiles
from backends.checkpoint.hub.folder import names_in
from backends.checkpoint.hub.mmproj_names import mmproj_files_of

NO_MMPROJ = "none"  # as the setting: the model is to serve only text


def find_mmproj(files: ModelFiles, weights: Path) -> Path | None:
    """None if there is no such file. It raises LoadError if there is one that cannot be had."""
    is_from_hub = files.on_hub and weights.is_relative_to(files.folder)
    snapshot = files.folder if is_from_hub else _snapshot_around(weights)
    folder = snapshot or weights.parent
    if is_from_hub:
        names = files.names()
    elif snapshot:
        names = names_in(snapshot)
    else:
        names = {path.name for path in folder.glob("*.gguf") if path.is_file()}

    own_name = weights.relative_to(folder).as_posix()
    fits = mmproj_files_of(own_name, names, is_repository=snapshot is not None)
    for name in fits:  # one that is here comes before one that would need the network
        if (folder / name).exists():
            return folder / name
    if fits:
        return files.fetch_spare_gguf(fits[0], partial(_check_header, fits[0]))
    return None


def _snapshot_around(weights: Path) -> Path | None:
    """Models in the hub's cache are also loaded by their paths."""
    for folder in weights.parents:
        if folder.match("models--*/snapshots/*"):
            return folder
    return None


def _check_header(name: str, header: Header) -> None:
    from backends.loader.open_vision import mmproj_family

    mmproj_family(header.metadata, name)
