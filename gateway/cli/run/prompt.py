"""The prompt: all of standard input, and then the command's words."""

import codecs
import select
import sys
from collections.abc import Sequence

from gateway.cli.terminal import tell
from gateway.cli.usage_error import UsageError
from gateway.text import SURROGATE, decode_text

PATIENCE_SECONDS = 3
WIDE_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)  # UTF-32-LE's too


def read_prompt(words: Sequence[str], most_bytes: int) -> str:
    """The input comes first, so that a second question about it finds it in the prefix cache."""
    question = " ".join(words)
    check_argument(question, "The prompt")
    piped = "" if sys.stdin.isatty() else _read_input(most_bytes)
    if not (piped.strip() or question.strip()):
        raise UsageError(
            'There is no prompt. Type `stateroom run "PROMPT"`, pipe a text in, '
            "or start a conversation with `stateroom chat`."
        )
    if not (piped and question):
        return piped or question
    gap = "\n" if piped.endswith("\n") else "\n\n"
    return piped + gap + question


def check_argument(text: str, name: str) -> None:
    if SURROGATE.search(text):  # Python's stand-in for a byte that it cannot decode
        raise UsageError(f"{name} has bytes that are not valid {sys.getfilesystemencoding()}.")


def _read_input(most_bytes: int) -> str:
    try:
        has_input, _, _ = select.select([sys.stdin], [], [], PATIENCE_SECONDS)
        if not has_input:
            tell("Waiting for standard input to end. If there is none, add </dev/null.")
        raw = sys.stdin.buffer.read(most_bytes + 1)
    except OSError as fault:
        raise UsageError(f"Cannot read standard input: {fault.strerror}.") from fault
    if len(raw) > most_bytes:
        raise UsageError(f"Standard input is over {most_bytes} bytes, which max_body_size sets.")

    binary = UsageError("Standard input is binary data, and only text can be a prompt.")
    if b"\0" in raw and not raw.startswith(WIDE_MARKS):
        raise binary
    try:
        text = decode_text(raw)
    except ValueError as fault:
        raise UsageError(f"Cannot read standard input: {fault}, as iconv can.") from fault
    if "\0" in text:
        raise binary
    return text
