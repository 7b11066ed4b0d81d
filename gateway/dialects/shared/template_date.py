"""The field that pins the date which a chat template prints."""

from contextlib import suppress
from datetime import datetime
from typing import Annotated

from pydantic import PlainValidator


def _parsed(value: object) -> datetime:
    if isinstance(value, str):
        with suppress(ValueError):
            return datetime.fromisoformat(value)
    raise ValueError("Input should be a date such as 2026-07-04, or 2026-07-04T09:30:00")


TemplateDate = Annotated[datetime, PlainValidator(_parsed, str)]
