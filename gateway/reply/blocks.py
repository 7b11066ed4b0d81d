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
            current = self.all[-1] if self.all else None
            if event.kind != "arguments" and (
                event.kind == "call" or not current or current.kind != event.kind
            ):
                if current:
                    yield "close", current, ""
                self.all.append(
                    Block(event.kind, len(self.all), event.text if event.kind == "call" else "")
                )
                yield "open", self.all[-1], ""
            if event.kind != "call":
                self.all[-1].text += event.text
                yield "grow", self.all[-1], event.text
        if last and self.all:
            yield "close", self.all[-1], ""
