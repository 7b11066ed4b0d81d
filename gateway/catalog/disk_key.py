"""The name of a model's prefixes on disk. It changes whenever a bit of their pages could."""

import platform
from collections.abc import Iterator
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import backends
import gateway
from backends.checkpoint.checkpoint import Checkpoint
from backends.protocol import ModelInfo
from backends.system.disk_cache import key_of

LIBRARIES = ("gguf", "llvmlite", "mlx", "numba", "numpy", "pillow", "torch", "triton")


def installation_key(device: str) -> str:
    """Taken at the start: an upgrade changes the files, but not the code that is running."""
    from backends.cpu.target import Target  # it imports LLVM

    machine = (platform.platform(), Target.host(), _card_of(device), [*map(_version_of, LIBRARIES)])
    return key_of([repr(machine).encode(), *_sources()])


def disk_key(
    installation: str, checkpoint: Checkpoint, info: ModelInfo, threads: int | None
) -> str:
    """`threads` is None where their number changes no bit."""
    formats = [tensor.format for tensor in checkpoint.tensors.values()]
    return key_of([repr((installation, checkpoint.digest(), formats, info, threads)).encode()])


def _card_of(device: str) -> str | None:
    """Torch's own ops round differently on each model of card."""
    if not device.startswith("cuda"):
        return None
    from backends.torch.probe import card_name

    return card_name(device)


def _version_of(library: str) -> str | None:
    try:
        return version(library)
    except PackageNotFoundError:
        return None


def _sources() -> Iterator[bytes]:
    """The version's number is not enough, since a clone changes without it."""
    for folder in (*backends.__path__, *gateway.__path__):
        paths = (path for path in Path(folder).rglob("*") if path.suffix in (".py", ".metal"))
        yield from (path.read_bytes() for path in sorted(paths))
