"""Tensors from a GGUF file, or from the parts of a split one."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from backends.checkpoint.gguf.blocks import block_bytes, unpack
from backends.checkpoint.gguf.header import Entry, read_header
from backends.checkpoint.gguf.ollama_dialect import in_llama_cpp_dialect
from backends.checkpoint.gguf.scales import scaled, take_scales
from backends.checkpoint.gguf.type_numbers import TENSOR_FORMATS
from backends.checkpoint.quantisation.bits import Bytes
from backends.checkpoint.quantisation.float8 import float8_values
from backends.checkpoint.quantisation.formats import QUANTS
from backends.checkpoint.quantisation.quantise import at_eight_bits
from backends.checkpoint.tensors import FLOAT_TYPES, Chunk, Tensor, Tensors, read_rows
from backends.protocol import LoadError

log = logging.getLogger(__name__)

_F8_E4M3 = 43  # the gguf package does not know it yet


class TensorType(NamedTuple):
    name: str
    block: int
    block_bytes: int
    decode: Callable[[Bytes], Chunk]


def open_gguf(paths: Sequence[Path]) -> tuple[dict[str, Any], Tensors]:
    """The metadata, and the tensors under the file's own names."""
    headers = [in_llama_cpp_dialect(read_header(path)) for path in paths]
    metadata = headers[0].metadata
    tensors = {
        name: _tensor(path, name, entry)
        for path, header in zip(paths, headers, strict=True)
        for name, entry in header.entries.items()
    }
    scales = take_scales(tensors, metadata.get("general.architecture"))
    widened = set()
    for name, stored in tensors.items():
        if stored.quantised and name not in scales:
            continue
        tensor = scaled(stored, scales[name]) if name in scales else stored
        if stored.format not in FLOAT_TYPES:
            widened.add(stored.format.upper())
            tensor = at_eight_bits(Tensor(tensor.shape, "float32", tensor.chunks))
        tensors[name] = tensor
    if widened:
        kinds = ", ".join(sorted(widened))
        log.warning("%s: its %s tensors are widened to 8 bits in memory", paths[0].name, kinds)
    return metadata, Tensors(tensors)


def readable_type(name: str, number: int) -> TensorType:
    """Refuses a tensor's type if nothing can decode it."""
    if number == _F8_E4M3:
        return TensorType("f8_e4m3", 1, 1, partial(float8_values, stored_as="F8_E4M3"))
    stored_as = TENSOR_FORMATS.get(number)
    if stored_as is None:
        return _rare_type(name, number)
    if stored_as in QUANTS:
        block = QUANTS[stored_as].block
        return TensorType(stored_as, block, block_bytes(stored_as), partial(unpack, stored_as))
    dtype = np.dtype(FLOAT_TYPES[stored_as])
    return TensorType(stored_as, 1, dtype.itemsize, lambda raw: raw.view(dtype))


def _tensor(path: Path, name: str, entry: Entry) -> Tensor:
    kind = readable_type(name, entry.type)
    if not entry.shape or entry.shape[-1] == 0 or entry.shape[-1] % kind.block:
        raise LoadError(f"{name} in {path} has a shape that its type cannot hold")
    rows = prod(entry.shape[:-1])
    row_bytes = entry.shape[-1] // kind.block * kind.block_bytes
    if entry.start + rows * row_bytes > path.stat().st_size:
        raise LoadError(f"{path} is truncated: it ends inside {name}. Download it again")

    def chunks() -> Iterator[Chunk]:
        return map(kind.decode, read_rows(path, entry.start, entry.shape, row_bytes))

    return Tensor(entry.shape, kind.name, chunks)


def _rare_type(name: str, number: int) -> TensorType:
    """The `gguf` package decodes these. It is slow to import, and most files have none."""
    from gguf import GGML_QUANT_SIZES, GGMLQuantizationType, dequantize

    problem = f"the unknown type {number}"
    if number in set(GGMLQuantizationType):
        kind = GGMLQuantizationType(number)
        block, size = GGML_QUANT_SIZES[kind]
        with suppress(NotImplementedError):
            dequantize(np.zeros(size, np.uint8), kind)
            return TensorType(kind.name.lower(), block, size, partial(dequantize, qtype=kind))
        problem = f"the type {kind.name}, which cannot be read"
    raise LoadError(f"its tensor {name} has {problem}; take another file, such as Q4_K_M")
