"""Tensors from safetensors files."""

import json
from collections.abc import Iterable
from functools import partial
from math import prod
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open

from backends.checkpoint.tensors import FLOAT_TYPES, Tensor, Tensors, read_rows
from backends.protocol import LoadError

_FORMATS = {"F32": "float32", "F16": "float16", "BF16": "bfloat16"}


def open_safetensors(paths: Iterable[Path]) -> Tensors:
    return Tensors({name: tensor for path in paths for name, tensor in _tensors(path).items()})


def _tensors(path: Path) -> dict[str, Tensor]:
    """The library checks the file. It reads only whole tensors, so the rows are read here."""
    try:
        with safe_open(path, "numpy", backend="pread") as checked, path.open("rb") as file:
            names = checked.offset_keys()
            header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
            data = file.tell()
    except (SafetensorError, OSError) as fault:
        raise LoadError(f"{path} is not a whole safetensors file ({fault})") from fault
    tensors = {}
    for name in names:
        shape, (start, end) = tuple(header[name]["shape"]), header[name]["data_offsets"]
        stored_as = _FORMATS.get(header[name]["dtype"], header[name]["dtype"])
        item = FLOAT_TYPES.get(stored_as, np.dtype(np.uint32))  # MLX's packed codes
        row_bytes = (end - start) // max(prod(shape[:-1]), 1)
        tensors[name] = Tensor(
            shape, stored_as, partial(read_rows, path, data + start, shape, row_bytes, item)
        )
    return tensors
