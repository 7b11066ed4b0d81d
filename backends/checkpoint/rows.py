"""Matrices made of other tensors' rows. Nothing is read until they are."""

from collections.abc import Iterator, Sequence
from math import prod

import numpy as np
from numpy.typing import NDArray

from backends.checkpoint.quantisation.quantise import at_eight_bits
from backends.checkpoint.tensors import Chunk, Tensor, as_floats, joined
from backends.protocol import LoadError


def stacked_rows(tensors: Sequence[Tensor]) -> Tensor:
    """One matrix with all their rows. They may be stacks of matrices themselves."""
    if any(tensor.format == "q8_0" for tensor in tensors):  # as GPTQ's with act-order become
        tensors = [t if t.format == "q8_0" else at_eight_bits(t) for t in tensors]
    first = tensors[0]
    if len(formats := {tensor.format for tensor in tensors}) > 1:
        raise LoadError(f"the experts of one layer mix the types {', '.join(sorted(formats))}")
    shape = (sum(prod(tensor.shape[:-1]) for tensor in tensors), first.shape[-1])

    def chunks() -> Iterator[Chunk]:
        for tensor in tensors:
            yield from tensor.chunks()

    return Tensor(shape, first.format, chunks)


def selected_rows(matrix: Tensor, wanted: NDArray[np.bool_]) -> Tensor:
    shape = (int(wanted.sum()), matrix.shape[1])

    def chunks() -> Iterator[Chunk]:
        start = 0
        for chunk in matrix.chunks():
            own = wanted[start : start + len(chunk)]
            start += len(chunk)
            if own.any():
                yield chunk[own]
            if not wanted[start:].any():
                return

    return Tensor(shape, matrix.format, chunks)


def each_transposed(stack: Tensor) -> Tensor:
    """From [matrices, a, b] to [matrices, b, a]. Blocks lie along rows, so they are made anew."""
    if stack.quantised:
        floats = Tensor(stack.shape, "float32", lambda: map(as_floats, stack.chunks()))
        return at_eight_bits(each_transposed(floats))
    count, rows, columns = stack.shape

    def chunks() -> Iterator[Chunk]:
        pending: list[Chunk] = []
        for chunk in stack.chunks():
            pending.append(chunk)
            while sum(map(len, pending)) >= rows:
                both = np.asarray(joined(pending))
                yield np.ascontiguousarray(both[:rows].T)
                pending = [both[rows:]]

    return Tensor((count, columns, rows), stack.format, chunks)
