"""Tensors from safetensors files."""

from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open

from backends.checkpoint.tensors import Chunk, Tensor, Tensors, chunk_rows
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
            tensors[name] = Tensor(tuple(header.get_shape()), stored_as, partial(_read, file, name))
    return Tensors(tensors)


def _read(file: Any, name: str) -> Iterator[Chunk]:
    whole = np.atleast_2d(file.get_tensor(name))  # a slice would read it all, each time
    step = chunk_rows(whole.shape[-1])
    return (whole[first : first + step] for first in range(0, len(whole), step))
