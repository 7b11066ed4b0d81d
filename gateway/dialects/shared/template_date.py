"""The field that pins the date which a chat template prints."""

from contextlib import suppress
from datetime import datetime
from typing import Annotated

from pydantic import PlainValidator

from gateway.dialects.shared.schema import JsonObject
from gateway.requests.plan import Plan
from gateway.requests.request import Input

LONGEST_DATE = 100  # characters


def _parsed(value: object) -> datetime:
    if isinstance(value, str) and len(value) <= LONGEST_DATE:
        with suppress(ValueError):
            return datetime.fromisoformat(value)
    raise ValueError("Input should be a date such as 2026-07-04, or 2026-07-04T09:30:00")


TemplateDate = Annotated[datetime, PlainValidator(_parsed, str)]


def template_date_field(plan: Plan[Input]) -> JsonObject:
    """For a reply: the value that replays it. Empty if the template did not read the date."""
    if plan.template_date is None:
        return {}
    return {"template_date": plan.template_date}
