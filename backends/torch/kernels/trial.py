"""The child process that tries the kernels. See `system/kernel_trial.py`."""

import sys
from pathlib import Path
from subprocess import CalledProcessError

import torch

from backends.system.kernel_trial import TRY_AGAIN
from backends.torch.kernels.cases import trial_cases
from backends.torch.kernels.checks import check_all, sampling_is_invariant

# A full card, a full disk or a broken C compiler may be mended by the next start.
TRANSIENT_FAULTS = (MemoryError, torch.OutOfMemoryError, OSError, CalledProcessError)


def first_fault(device: str, dtype: str) -> str:
    for result in check_all(trial_cases(), device, dtype):
        if not result.accurate:
            return f"their {result.case} is wrong on this card (an error of {result.error:.2g})"
        if not result.invariant:
            return f"their {result.case} depends on the batch on this card"
    return "" if sampling_is_invariant(device) else "sampling depends on the batch on this card"


def main(output: str, device: str, dtype: str) -> None:
    try:
        Path(output).write_text(first_fault(device, dtype))
    except Exception as fault:
        if not (isinstance(fault, TRANSIENT_FAULTS) or "out of memory" in str(fault)):
            raise
        print(str(fault).partition("\n")[0], file=sys.stderr)
        sys.exit(TRY_AGAIN)


if __name__ == "__main__":
    main(*sys.argv[1:])
