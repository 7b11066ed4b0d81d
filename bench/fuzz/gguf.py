"""Any bytes are a GGUF file whose tensors can be read, or a LoadError."""

import struct
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from backends.checkpoint.gguf.file import open_gguf
from backends.protocol import LoadError


def seeds() -> Iterator[bytes]:
    metadata = [
        _string(b"general.architecture") + struct.pack("<I", 8) + _string(b"llama"),
        _string(b"general.alignment") + struct.pack("<II", 4, 32),
        _string(b"tokens") + struct.pack("<IIQ", 9, 8, 2) + _string(b"a") + _string(b"b"),
        _string(b"nested") + struct.pack("<IIQIQf", 9, 9, 1, 6, 1, 0.5),
    ]
    for tensor_type in (0, 1, 2, 8, 20, 39, 43):
        weight = _string(b"a.weight") + struct.pack("<I2QIQ", 2, 32, 1, tensor_type, 0)
        scale = _string(b"a.scale") + struct.pack("<IQIQ", 1, 1, 0, 128)
        head = b"GGUF" + struct.pack("<IQQ", 3, 2, len(metadata))
        yield head + b"".join(metadata) + weight + scale + bytes(200)


def check(data: bytes) -> None:
    with tempfile.NamedTemporaryFile(suffix=".gguf") as file, suppress(LoadError):
        file.write(data)
        file.flush()
        _, tensors = open_gguf([Path(file.name)])
        for tensor in tensors.values():
            next(iter(tensor.chunks()), None)


def _string(text: bytes) -> bytes:
    return struct.pack("<Q", len(text)) + text
