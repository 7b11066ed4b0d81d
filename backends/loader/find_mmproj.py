"""Finds the mmproj file of GGUF weights, beside them or in their repository."""

from pathlib import Path

from backends.checkpoint.gguf.header import Header, read_header
from backends.checkpoint.hub.files import ModelFiles
from backends.checkpoint.hub.folder import names_in
from backends.checkpoint.hub.mmproj_names import mmproj_files_of

NO_MMPROJ = "none"  # as the setting: the model is to serve only text


def find_mmproj(files: ModelFiles, weights: Path) -> Path | None:
    """None if there is no such file. It raises LoadError if there is one that cannot be had."""
    snapshot = _snapshot_around(weights)
    if not files.is_one_file and weights.is_relative_to(files.folder):
        folder = files.folder
        names = files.names()
    elif snapshot:
        folder = snapshot
        names = names_in(snapshot)
    else:
        folder = weights.parent
        names = {path.name for path in folder.glob("*.gguf") if path.is_file()}

    own_name = weights.relative_to(folder).as_posix()
    fits = mmproj_files_of(own_name, names, is_repository=snapshot is not None)
    for name in fits:  # one that is here comes before one that would need the network
        if (folder / name).exists():
            return folder / name
    return _fetch(files, weights, fits[0]) if fits else None


def _fetch(files: ModelFiles, weights: Path, name: str) -> Path:
    """Only a file that we can run is worth the download, and only such weights the question."""
    from backends.loader.open_vision import check_takes_mmproj, mmproj_family

    def check(header: Header) -> None:
        mmproj_family(header.metadata, name)

    check_takes_mmproj(read_header(weights).metadata)
    return files.fetch_spare_gguf(name, check)


def _snapshot_around(weights: Path) -> Path | None:
    """Models in the hub's cache are also loaded by their paths."""
    for folder in weights.parents:
        if folder.match("models--*/snapshots/*"):
            return folder
    return None
