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

LIBRARIES = ("llvmlite", "mlx", "numba", "numpy", "pillow", "torch", "triton")


def disk_key(checkpoint: Checkpoint, info: ModelInfo, threads: int | None) -> str:
    """`threads` is None where their number changes no bit."""
    from backends.cpu.target import Target  # it imports LLVM

    formats = [tensor.format for tensor in checkpoint.tensors.values()]
    machine = (platform.platform(), Target.host(), threads, [*map(_version_of, LIBRARIES)])
    model = (checkpoint.digest(), formats, info)
    return key_of([repr((model, machine)).encode(), *_sources()])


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
