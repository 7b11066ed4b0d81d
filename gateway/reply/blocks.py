"""A reply as a list of blocks, for the dialects that open, fill and close one at a time."""

import secrets
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from gateway.reply.parser import Event


@dataclass
class Block:
    kind: Literal["reasoning", "content", "call"]
    index: int
    name: str = ""  # of the tool
    text: str = ""  # for a call, its arguments
    id: str = field(default_factory=lambda: secrets.token_hex(12))


Change = tuple[Literal["open", "grow", "close"], Block, str]


class Blocks:
    def __init__(self) -> None:
        self.all: list[Block] = []

    @property
    def calls(self) -> list[Block]:
        return [block for block in self.all if block.kind == "call"]

    def text(self, kind: str) -> str:
        return "".join(block.text for block in self.all if block.kind == kind)

    def add(self, events: Sequence[Event], *, last: bool) -> Iterator[Change]:
        for event in events:
            if event.kind == "call":
                yield from self._open(Block("call", len(self.all), name=event.text))
                continue
            if event.kind != "arguments" and not self._is_open(event.kind):
                yield from self._open(Block(event.kind, len(self.all)))
            self.all[-1].text += event.text
            yield "grow", self.all[-1], event.text
        if last:
            yield from self._close()

    def _is_open(self, kind: str) -> bool:
        return bool(self.all) and self.all[-1].kind == kind

    def _open(self, block: Block) -> Iterator[Change]:
        yield from self._close()
        self.all.append(block)
        yield "open", block, ""

    def _close(self) -> Iterator[Change]:
        if self.all:
            yield "close", self.all[-1], ""
