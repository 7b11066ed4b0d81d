"""Tensors from safetensors files."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path

from safetensors import SafetensorError, safe_open

from backends.checkpoint.tensors import Tensor, Tensors
from backends.protocol import LoadError

_FORMATS = {"F32": "float32", "F16": "float16", "BF16": "bfloat16"}


def open_safetensors(paths: Iterable[Path]) -> Tensors:
    tensors = {}
    for path in paths:
        try:
            # Mapped pages would count as our memory, beside the repacked copy.
            file = safe_open(path, "numpy", backend="pread")
        except (SafetensorError, OSError) as fault:
            raise LoadError(f"{path} is not a whole safetensors file ({fault})") from fault
        for name in file.offset_keys():
            header = file.get_slice(name)
            stored_as = _FORMATS.get(header.get_dtype(), header.get_dtype())
            read = partial(file.get_tensor, name)
            tensors[name] = Tensor(tuple(header.get_shape()), stored_as, read)
    return Tensors(tensors)
