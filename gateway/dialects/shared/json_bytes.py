"""A reply as JSON, written so that a large one does not keep the GIL from other threads."""

from collections.abc import Callable

from pydantic_core import to_json


def json_bytes(value: object) -> bytes:
    """A generator stands for a list of its items, and a function for its result.

    Long lists should come in those forms. Their items are then made and freed one by one, and
    other threads run in between. `Infinity` is not JSON, so a client's 1e999 comes back as null.
    """
    return to_json(value, inf_nan_mode="null", fallback=_result_of)


def _result_of(function: Callable[[], object]) -> object:
    return function()
