"""Any JSON is a schema that gives a grammar, or a RequestError. So is any regex or grammar.

Few changes to JSON's text leave it JSON, so the bytes are choices from which a schema is built.
"""

import random
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from bench.fuzz.replies import FORMATS
from gateway.errors import RequestError
from gateway.reply.constraints import OutputFormat, ReplyConstraints, Tool
from gateway.reply.grammars import Grammars
from tests.support.checkpoints import VOCABULARY
from tests.support.scripted import byte_vocabulary

GRAMMARS = [Grammars(byte_vocabulary(), VOCABULARY, form) for form in FORMATS]
KEYS = """
    type enum const properties required additionalProperties patternProperties propertyNames items
    prefixItems contains minItems maxItems uniqueItems minProperties maxProperties minLength
    maxLength pattern format minimum maximum exclusiveMinimum exclusiveMaximum multipleOf anyOf
    oneOf allOf not if then else $ref $defs $id $anchor dependentRequired nullable a b
""".split()  # noqa: SIM905
SCALARS = [
    None, True, False, 0, 1, -1, 3, 0.1, 10**30, 1e308, "", "a", "b", "object", "array", "string",
    "integer", "number", "null", "boolean", "#", "#/$defs/a", "#/properties/a", "#a", "date",
    "^a+$",
]  # fmt: skip
DEEPEST = 6


def seeds() -> Iterator[bytes]:
    yield b"\0\0[a-c]{2,}|\\d+"
    yield b'\0\1root ::= "a" [0-9]* (b | "c")?\nb ::= "b"'
    yield b'\0\1start: "a" B+\nB: /b|c/'
    for seed in range(40):
        yield random.Random(seed).randbytes(40)


def check(data: bytes) -> None:
    if len(data) < 2:
        return
    grammars = GRAMMARS[data[0] % len(GRAMMARS)]
    with suppress(RequestError):
        grammars.for_reply(_constraints(data[1], data[2:]), "possible")


def _constraints(kind: int, data: bytes) -> ReplyConstraints:
    text = data.decode(errors="replace")
    if kind < 2:
        return ReplyConstraints(
            output_format=OutputFormat("grammar" if kind else "regex", text, "")
        )
    schema = _object(iter(data), 0)
    strict = kind % 4 == 0
    if kind < 128:
        return ReplyConstraints(output_format=OutputFormat("json", schema, "format", strict))
    return ReplyConstraints([Tool("f", "", schema, strict)])


def _object(choices: Iterator[int], depth: int) -> dict[str, Any]:
    keys = [KEYS[next(choices, 0) % len(KEYS)] for _ in range(next(choices, 0) % 5)]
    return {key: _value(choices, depth + 1) for key in keys}


def _value(choices: Iterator[int], depth: int) -> Any:
    choice = next(choices, 0)
    if choice < 150 or depth == DEEPEST:
        return SCALARS[choice % len(SCALARS)]
    if choice < 160:
        return bytes(next(choices, 0) % 128 for _ in range(choice - 150)).decode()
    if choice < 192:
        return [_value(choices, depth + 1) for _ in range(choice % 4)]
    return _object(choices, depth)
