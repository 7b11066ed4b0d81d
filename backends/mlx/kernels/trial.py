"""The child process that tries the kernels. See `system/kernel_trial.py`."""

import sys
from pathlib import Path

from backends.mlx.faults import memory_errors
from backends.mlx.kernels.checks import check_all
from backends.mlx.kernels.launch import Kernels
from backends.system.kernel_trial import TRY_AGAIN


def first_fault(dtype: str) -> str:
    for result in check_all(Kernels(), dtype):
        if not result.accurate:
            return f"their {result.case} is wrong on this GPU (an error of {result.error:.2g})"
        if not result.invariant:
            return f"their {result.case} depends on the batch on this GPU"
    return ""


def main(output: str, dtype: str) -> None:
    try:
        with memory_errors():
            Path(output).write_text(first_fault(dtype))
    except Exception as error:
        # A compiler's message ends in a caret, and only the last line reaches the user.
        print(_summary(error), file=sys.stderr)
        lacks_room = isinstance(error, MemoryError | OSError)
        sys.exit(TRY_AGAIN if lacks_room or isinstance(error.__cause__, MemoryError) else 1)


def _summary(error: Exception) -> str:
    lines = str(error).splitlines() or [repr(error)]
    return next((line for line in lines if "error:" in line), lines[0])


if __name__ == "__main__":
    main(*sys.argv[1:])
