"""The part of an instruction's work that falls to one of its tasks."""

from typing import NamedTuple

from backends.cpu.kernels.memory import inline
from backends.cpu.target import LANES


@inline
def task_range(count: int, task: int, tasks: int) -> tuple[int, int]:
    """An even share of `count` items."""
    return count * task // tasks, count * (task + 1) // tasks


@inline
def tapered_range(count: int, task: int, tasks: int) -> tuple[int, int]:
    """Later tasks get fewer items, so that fast and slow threads finish at nearly the same time."""
    return _tapered_start(count, task, tasks), _tapered_start(count, task + 1, tasks)


@inline
def _tapered_start(count: int, task: int, tasks: int) -> int:
    """Each task has one item, and a share of the rest that falls in a straight line."""
    rest = max(count - tasks, 0)
    return min(task, count) + rest - rest * (tasks - task) ** 2 // tasks**2


class Share(NamedTuple):
    """A matrix's floats from one place to another, row after row."""

    first_row: int
    start: int  # in the first row
    end_row: int
    end: int  # in the last row


@inline
def share_of(rows: int, width: int, task: int, tasks: int) -> Share:
    """An even share of the vectors, so that even a single row has work for many threads."""
    vectors = -(-width // LANES)
    first, end = task_range(rows * vectors, task, tasks)
    last_row = (end - 1) // vectors
    start = first % vectors * LANES
    return Share(first // vectors, start, last_row + 1, (end - last_row * vectors) * LANES)


@inline
def columns_of(share: Share, row: int, width: int) -> tuple[int, int]:
    start = share.start if row == share.first_row else 0
    end = share.end if row == share.end_row - 1 else width
    return start, end
