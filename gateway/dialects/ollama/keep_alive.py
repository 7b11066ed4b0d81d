"""`keep_alive`: a number of seconds, or a duration as Go writes it, such as "1h30m"."""

import math
import re
from typing import Annotated

from pydantic import PlainValidator

SECONDS_IN = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
NUMBER = r"\d{1,20}(?:\.\d{0,20})?|\.\d{1,20}"
TERM = re.compile(rf"({NUMBER})({'|'.join(SECONDS_IN)})")
DURATION = re.compile(rf"[-+]?(?:{TERM.pattern}){{1,8}}")
BARE_NUMBER = re.compile(rf"[-+]?(?:{NUMBER})")
FOREVER_FROM = 1e9  # seconds


def _to_seconds(value: object) -> float:
    """A negative time means for ever."""
    seconds = _signed_seconds(value)
    if 0 <= seconds < FOREVER_FROM:
        return float(seconds)
    return math.inf


def _signed_seconds(value: object) -> float:
    match value:
        case int() | float() if not isinstance(value, bool):
            return value
        case str() if BARE_NUMBER.fullmatch(value):
            return float(value)
        case str() if DURATION.fullmatch(value):
            seconds = sum(float(number) * SECONDS_IN[unit] for number, unit in TERM.findall(value))
            return -seconds if value.startswith("-") else seconds
    raise ValueError('Input should be a number of seconds, or a duration such as "5m" or "1h30m"')


KeepAlive = Annotated[float, PlainValidator(_to_seconds, float | str)]
