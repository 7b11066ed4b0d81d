"""What a command says to its user beside its result. It all goes to standard error."""

import re
import sys

from gateway.cli.usage_error import UsageError

# They are not printed, so that a model or a server cannot send escape sequences to the terminal.
CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """A file's name may also hold bytes that are not UTF-8."""
    return CONTROL_CHARACTERS.sub("", text).encode(errors="backslashreplace").decode()


def say(line: str) -> None:
    sys.stdout.flush()  # where both go to one place, the result comes first
    print(printable(line), file=sys.stderr, flush=True)


def tell(line: str) -> None:
    """For what only a person who is watching needs to know."""
    if sys.stderr.isatty():
        say(line)


def warn(line: str) -> None:
    say(f"warning: {line}")


def confirm(question: str) -> bool:
    if not sys.stdin.isatty():
        raise UsageError("Nothing was removed, since there is no terminal to ask on. Pass --yes.")
    sys.stdout.flush()
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.buffer.readline().strip().lower() in (b"y", b"yes")
