"""The child process that tries the kernels. See `system/kernel_trial.py`."""

import sys
from pathlib import Path

import torch

from backends.system.kernel_trial import TRY_AGAIN
from backends.torch.kernels.cases import trial_cases
from backends.torch.kernels.checks import check
from backends.torch.kernels.device import TritonDevice


def first_fault(device: str, dtype: str) -> str:
    kernels = TritonDevice.on(device, dtype)
    for case in trial_cases():
        result = check(case, kernels, device)
        if not result.accurate:
            return f"their {case.name} is wrong on this card (an error of {result.error:.2g})"
        if not result.invariant:
            return f"their {case.name} depends on the batch on this card"
    return ""


def main(output: str, device: str, dtype: str) -> None:
    try:
        Path(output).write_text(first_fault(device, dtype))
    except (MemoryError, OSError, RuntimeError) as fault:
        lacks_room = isinstance(fault, MemoryError | torch.OutOfMemoryError | OSError)
        if not (lacks_room or "out of memory" in str(fault)):
            raise
        print(str(fault).partition("\n")[0], file=sys.stderr)
        sys.exit(TRY_AGAIN)


if __name__ == "__main__":
    main(*sys.argv[1:])
