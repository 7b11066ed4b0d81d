"""A client's JSON value as text for a prompt.

It may be as long as the body, and `json.dumps` would hold the GIL for all of that.
"""

import io
from collections.abc import Iterator

from gateway.json_size import least_json_length
from gateway.reply.formats import to_json

WINDOW = 2**20  # characters


def json_text(value: object) -> str:
    """The same as `to_json`."""
    if least_json_length(value) <= WINDOW:
        return to_json(value)
    text = io.StringIO()
    for piece in _pieces(value):
        text.write(piece)
    return text.getvalue()


def _pieces(value: object) -> Iterator[str]:
    match value:
        case str():
            yield '"'
            for start in range(0, len(value), WINDOW):
                yield to_json(value[start : start + WINDOW])[1:-1]
            yield '"'
        case dict():
            yield "{"
            for index, (key, item) in enumerate(value.items()):
                yield ", " if index else ""
                yield from _pieces(key)
                yield ": "
                yield from _pieces(item)
            yield "}"
        case list():
            yield "["
            for index, item in enumerate(value):
                yield ", " if index else ""
                yield from _pieces(item)
            yield "]"
        case int() if not isinstance(value, bool):
            yield str(value)  # a body may have millions, and `to_json` is slow to start
        case _:
            yield to_json(value)
