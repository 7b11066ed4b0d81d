"""Streams one reply of a chat: its text to standard output, and all else to standard error."""

import os
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from typing import Any

from gateway.cli.client import Client
from gateway.cli.status_line import status
from gateway.cli.terminal import printable, warn

Message = dict[str, str]


@dataclass
class Reply:
    """It keeps what has come so far, whatever ends the stream."""

    write: Callable[[str], None]  # gets each piece of the text
    shows_reasoning: bool
    text: str = ""
    was_cut: bool = False
    warnings: list[str] = field(default_factory=list)
    _reasoning_line_is_open: bool = False

    def stream(self, client: Client, messages: Sequence[Message]) -> None:
        with ExitStack() as stack:
            stack.callback(self._end_reasoning)
            events = client.stream("/v1/chat/completions", messages=messages)
            stack.enter_context(closing(events))
            waiting = stack.enter_context(ExitStack())
            waiting.enter_context(status("Waiting for the model"))
            for event in events:
                self.warnings += [w for w in event.get("warnings", ()) if w not in self.warnings]
                for choice in event["choices"]:
                    self._add(choice, on_output=waiting.close)

    def report(self, max_tokens: object) -> None:
        """`max_tokens` is the limit that was sent, if any."""
        for warning in self.warnings:
            warn(warning)
        if self.was_cut:
            limit = f"--max-tokens {max_tokens}" if max_tokens else "the server's token limit"
            warn(f"The reply was cut off, at {limit} or at the end of the context.")

    def _add(self, choice: Any, on_output: Callable[[], None]) -> None:
        reasoning = choice["delta"].get("reasoning_content")
        if reasoning and self.shows_reasoning:
            on_output()
            self._show_reasoning(printable(reasoning))
        if text := choice["delta"].get("content"):
            on_output()
            self._end_reasoning()
            self.text += text
            self.write(text)
        if choice.get("finish_reason") == "length":
            self.was_cut = True

    def _show_reasoning(self, text: str) -> None:
        self._reasoning_line_is_open = not text.endswith("\n")
        if sys.stderr.isatty() and os.environ.get("TERM") != "dumb":
            text = f"\x1b[2m{text}\x1b[0m"  # dimmed
        print(text, end="", file=sys.stderr, flush=True)

    def _end_reasoning(self) -> None:
        if self._reasoning_line_is_open:
            self._reasoning_line_is_open = False
            print(file=sys.stderr, flush=True)


def write_printable(text: str) -> None:
    """What the terminal's encoding lacks is shown as an escape, such as \\u20ac."""
    encoding = sys.stdout.encoding
    text = printable(text).encode(encoding, "backslashreplace").decode(encoding)
    print(text, end="", flush=True)


def opening_messages(system: str) -> list[Message]:
    return [{"role": "system", "content": system}] if system else []
