"""Run as a process: each line of input is a JSON list of texts, and gets a line with their blocks.

Some texts make a lexer's patterns backtrack for minutes. Here an alarm ends that, and the code is
shown without colours. The process ends when its input closes, so with its parent.
"""

import json
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from markdown_it import MarkdownIt

from gateway.web.markdown.highlight import highlight
from gateway.web.markdown.node import Node
from gateway.web.markdown.parser import create_parser
from gateway.web.markdown.tree import Block, TreeBuilder, plain_blocks

REQUEST_SECONDS = 5.0
HIGHLIGHT_SECONDS = 1.0  # for one block of code


class OutOfTime(BaseException):
    """No library's `except Exception` stops it."""


def render(parser: MarkdownIt, text: str, deadline: float) -> list[Block]:
    try:
        with _alarm_at(deadline):
            tokens = parser.parse(text)
        return TreeBuilder(text, partial(_highlight_in_time, deadline)).blocks(tokens)
    except (OutOfTime, RecursionError):
        return plain_blocks(text)


def _highlight_in_time(deadline: float, code: str, language: str) -> list[Node]:
    try:
        with _alarm_at(min(time.monotonic() + HIGHLIGHT_SECONDS, deadline)):
            return highlight(code, language)
    except (OutOfTime, Exception):  # any of some 600 lexers may be at fault
        return [code]


@contextmanager
def _alarm_at(deadline: float) -> Iterator[None]:
    seconds = deadline - time.monotonic()
    if seconds <= 0:
        raise OutOfTime
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def _raise_out_of_time(*_: object) -> None:
    raise OutOfTime


def main() -> None:
    signal.signal(signal.SIGALRM, _raise_out_of_time)
    parser = create_parser()
    for line in sys.stdin.buffer:
        deadline = time.monotonic() + REQUEST_SECONDS
        documents = [render(parser, text, deadline) for text in json.loads(line)]
        print(json.dumps(documents, separators=(",", ":")), flush=True)


if __name__ == "__main__":
    main()
