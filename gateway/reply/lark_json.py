"""A string or a number as llguidance's own JSON grammar."""

import json
import math
from typing import Any

from gateway.reply.schemas.branches import UNLIMITED, Number, Text

_LARGEST = 2.0**63 - 1024  # llguidance holds a bound as a float, and then as a 64-bit integer
LONGEST = 2**31 - 1  # characters or items; no reply has more


def string_grammar(text: Text, *, any_escape: bool = False) -> str:
    """With `any_escape`, a string with no pattern may also write a printable character so."""
    schema: dict[str, Any] = {"type": "string", "minLength": text.least}
    if text.most < LONGEST:
        schema["maxLength"] = text.most
    demands = [{"pattern": f"^{pattern}$"} for pattern in text.all_patterns]
    demands += [{"format": name} for name in text.formats]
    return _grammar(schema, demands, json_allow_general_unicode_escapes=any_escape)


def number_grammar(number: Number) -> str | None:
    """None if all the numbers that fit are too large."""
    schema: dict[str, Any] = {"type": "integer" if number.is_integer else "number"}
    least, allows_least = number.lower
    most, allows_most = number.upper
    if least > _LARGEST or most < -_LARGEST:
        return None
    if -_LARGEST < least < most < _LARGEST and most - least < 1:
        # Between 0 and 0.5, say, llguidance would let in the whole number although it is excluded.
        margin = (most - least) / 1e9
        if not allows_least and least == int(least):
            least += margin
        if not allows_most and most == int(most):
            most -= margin
    if least != -UNLIMITED:
        schema["minimum" if allows_least else "exclusiveMinimum"] = _inward(least, 1)
    if most != UNLIMITED:
        schema["maximum" if allows_most else "exclusiveMaximum"] = _inward(most, -1)
    return _grammar(schema, [{"multipleOf": step} for step in number.multiples])


def _inward(bound: float, direction: int) -> float:
    """The nearest float that llguidance can hold, and that lets no further number in."""
    exact = max(-_LARGEST, min(bound, _LARGEST))
    rounded = float(exact)
    is_outside = rounded < exact if direction > 0 else rounded > exact
    if is_outside:
        rounded = math.nextafter(rounded, direction * math.inf)
    return int(rounded) if rounded.is_integer() else rounded  # it misreads a long float's last bit


def _grammar(schema: dict[str, Any], demands: list[dict[str, Any]], **options: bool) -> str:
    if demands:
        schema = {**schema, "allOf": demands}
    return (
        f"%json {json.dumps({**schema, 'x-guidance': {'whitespace_flexible': False, **options}})}"
    )
