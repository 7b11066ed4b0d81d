"""Tensors from a GGUF file, or from the parts of a split one."""

import logging
from collections.abc import Iterator, Sequence
from math import prod
from pathlib import Path
from typing import Any

from gguf import GGML_QUANT_SIZES, GGMLQuantizationType, dequantize

from backends.checkpoint.gguf.blocks import unpack
from backends.checkpoint.gguf.header import Entry, read_header
from backends.checkpoint.quantisation.formats import QUANTS
from backends.checkpoint.quantisation.quantise import quantised
from backends.checkpoint.tensors import FLOAT_TYPES, Chunk, Tensor, Tensors, read_rows
from backends.protocol import LoadError

log = logging.getLogger(__name__)

_FLOAT_NAMES = {"f32": "float32", "f16": "float16", "bf16": "bfloat16"}


def open_gguf(paths: Sequence[Path]) -> tuple[dict[str, Any], Tensors]:
    """The metadata, and the tensors under the file's own names."""
    headers = [read_header(path) for path in paths]
    tensors = {}
    widened = set()
    for path, header in zip(paths, headers, strict=True):
        for name, entry in header.entries.items():
            tensor = _tensor(path, name, entry)
            if tensor.format not in QUANTS and tensor.format not in FLOAT_TYPES:
                widened.add(tensor.format.upper())
                tensor = quantised(tensor, QUANTS["q8_0"])
            tensors[name] = tensor
    if widened:
        kinds = ", ".join(sorted(widened))
        log.warning("%s: its %s tensors are widened to 8 bits in memory", paths[0].name, kinds)
    return headers[0].metadata, Tensors(tensors)


def _tensor(path: Path, name: str, entry: Entry) -> Tensor:
    if entry.type not in set(GGMLQuantizationType):
        raise LoadError(f"{name} in {path} has the unknown type {entry.type}")
    kind = GGMLQuantizationType(entry.type)
    stored_as = _FLOAT_NAMES.get(kind.name.lower(), kind.name.lower())
    block, block_bytes = GGML_QUANT_SIZES[kind]
    if not entry.shape or entry.shape[-1] % block:
        raise LoadError(f"{name} in {path} has a shape that its type cannot hold")
    rows = prod(entry.shape[:-1])
    row_bytes = entry.shape[-1] // block * block_bytes
    if entry.start + rows * row_bytes > path.stat().st_size:
        raise LoadError(f"{path} is truncated: it ends inside {name}. Download it again")

    def chunks() -> Iterator[Chunk]:
        for raw in read_rows(path, entry.start, entry.shape, row_bytes):
            if stored_as in FLOAT_TYPES:
                yield raw.view(FLOAT_TYPES[stored_as])
            elif stored_as in QUANTS:
                yield unpack(stored_as, raw)
            else:
                yield dequantize(raw, kind)

    return Tensor(entry.shape, stored_as, chunks)
