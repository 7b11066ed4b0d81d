"""Run as a process: `child MODULE OUTPUT ...` runs that module, for as long as the parent lives.

The parent holds the other end of standard input, which closes however the parent ends.
"""

import os
import runpy
import sys
import threading
from contextlib import suppress
from pathlib import Path


def _end_with_parent(output: Path) -> None:
    os.read(0, 1)
    with suppress(OSError):
        output.parent.rmdir()  # the parent can no longer remove it
    os._exit(1)


if __name__ == "__main__":
    module = sys.argv.pop(1)
    threading.Thread(target=_end_with_parent, args=[Path(sys.argv[1])], daemon=True).start()
    runpy.run_module(module, run_name="__main__", alter_sys=True)
