"""Any text is a reply, and reads the same whole as character by character.

The first byte chooses the format, and the second how the reply begins.
"""

import tomllib
from collections.abc import Iterator
from importlib.resources import files
from typing import get_args

from gateway.reply.constraints import Reasoning, ReplyConstraints, Tool
from gateway.reply.formats import find_format
from tests.support.replies import parsed

_TABLE = tomllib.loads((files("templates") / "tool_formats.toml").read_text("utf-8"))
FORMATS = [find_format("".join(entry["detect"])) for entry in _TABLE.values()]
STARTS = get_args(Reasoning)
PROPERTIES = {"a": {"type": "string"}, "b": {"type": "array"}, "c": {"type": "number"}}
TOOLS = [Tool("f", "", {"type": "object", "properties": PROPERTIES}), Tool("f2")]
CALLS = [("f", '{"a": "x\\n", "b": [true, {"d": null}], "c": -1.5}'), ("f2", "{}")]


def seeds() -> Iterator[bytes]:
    for index, form in enumerate(FORMATS):
        reply = f"{form.reasoning.open}Hm{form.reasoning.close}Yes. {form.calls.write(CALLS)}"
        yield bytes([index, STARTS.index("possible")]) + reply.encode()


def check(data: bytes) -> None:
    if len(data) < 2:
        return
    form = FORMATS[data[0] % len(FORMATS)]
    start = STARTS[data[1] % len(STARTS)]
    text = data[2:].decode(errors="replace")
    constraints = ReplyConstraints(TOOLS)
    whole = parsed(form, text, (), constraints, start)
    assert parsed(form, text, range(len(text)), constraints, start) == whole
