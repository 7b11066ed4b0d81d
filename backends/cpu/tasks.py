"""How many tasks an instruction is cut into."""

TASKS_PER_THREAD = 4  # so that the others can cover for a thread that is slow, or loses its core
LEAST_TASK_FLOATS = 1024  # fewer take less time than handing them to another thread


def most_tasks(threads: int) -> int:
    return TASKS_PER_THREAD * threads if threads > 1 else 1


def elementwise_tasks(floats: int, threads: int) -> int:
    """For a kernel that does a little to each float."""
    return max(1, min(floats // LEAST_TASK_FLOATS, most_tasks(threads)))


def row_tasks(rows: int, width: int, threads: int) -> int:
    """The same, where a task takes whole rows."""
    return min(rows, elementwise_tasks(rows * width, threads))
