"""Tensors from safetensors files."""

import json
from collections.abc import Iterable
from functools import partial
from math import prod
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike
from safetensors import SafetensorError, safe_open

from backends.checkpoint.tensors import FLOAT_TYPES, Tensor, Tensors, read_rows
from backends.protocol import LoadError

_FORMATS = {"F32": "float32", "F16": "float16", "BF16": "bfloat16"}
# Quantised checkpoints have these. Any other type is read as its bytes.
_ITEMS: dict[str, DTypeLike] = {
    **FLOAT_TYPES,
    "U32": np.uint32,
    "I32": np.int32,
    "I64": np.int64,
    "I8": np.int8,
}


def open_safetensors(paths: Iterable[Path]) -> Tensors:
    return Tensors({name: tensor for path in paths for name, tensor in _tensors(path).items()})


def _tensors(path: Path) -> dict[str, Tensor]:
    """The library checks the file. It reads only whole tensors, so the rows are read here."""
    try:
        with safe_open(path, "numpy", backend="pread") as checked, path.open("rb") as file:
            names = checked.offset_keys()
            header_bytes = int.from_bytes(file.read(8), "little")
            header = json.loads(file.read(header_bytes))
            data_start = file.tell()
    except (SafetensorError, OSError) as fault:
        raise LoadError(f"{path} is not a whole safetensors file ({fault})") from fault
    tensors = {}
    for name in names:
        entry = header[name]
        shape = tuple(entry["shape"])
        start, end = entry["data_offsets"]
        stored_as = _FORMATS.get(entry["dtype"], entry["dtype"])
        dtype = _ITEMS.get(stored_as, np.uint8)
        row_bytes = (end - start) // max(prod(shape[:-1]), 1)
        chunks = partial(read_rows, path, data_start + start, shape or (1,), row_bytes, dtype)
        tensors[name] = Tensor(shape, stored_as, chunks)
    return tensors
