"""With this folder on PYTHONPATH, the kernels' trial gets the quicker interpreter too."""

import sys
from pathlib import Path

if "backends.torch.kernels.trial" in sys.orig_argv:
    sys.path.append(str(Path(__file__).parents[3]))  # last, since a test may try a copy of ours
    from tests.support.interpreter import import_interpreted_kernels

    import_interpreted_kernels()
