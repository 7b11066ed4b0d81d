"""The `stateroom` command's entry. It imports little, so that even an early Ctrl-C is quiet."""

import sys

from gateway.cli import process


def main() -> None:
    process.open_closed_streams()
    with process.exiting_at_once_on_ctrl_c():
        from gateway.cli.commands import run

    try:
        try:
            run(sys.argv[1:])
        finally:
            sys.stdout.flush()
    except KeyboardInterrupt:
        sys.exit(process.INTERRUPTED)
    except BrokenPipeError:
        process.discard_output()
        sys.exit(process.READER_LEFT)
