"""Refuses a body that is over one of the `Limits`, before any costly work is done on it."""

from contextlib import suppress

import pydantic_core

from gateway.errors import RequestError
from gateway.json_size import json_depth, least_json_length
from gateway.settings import Limits
from gateway.surrogates import mend_json

# The setting that limits the items of each field.
LIST_LIMITS = {
    "messages": "max_messages",
    "tools": "max_tools",
    "stop": "max_stops",
    "stop_sequences": "max_stops",
    "stop_token_ids": "max_stops",
    "q": "max_batch",
    "documents": "max_batch",
}
SCHEMA_FIELDS = (
    "tools",
    "tool_choice",
    "response_format",
    "format",
    "output_config",
    "output_format",
    "grammar",
    "regex",
    "choice",
    "ebnf",
    "json_schema",
    "guided_json",
    "guided_regex",
    "guided_choice",
    "guided_grammar",
    "structured_outputs",
)


def check_limit(
    limits: Limits, setting: str, amount: float, param: str | None, *, status: int = 400
) -> None:
    limit: int = getattr(limits, setting)
    if amount > limit:
        flag = "--" + setting.replace("_", "-")
        message = f"{param or 'The body'} is over the limit of {limit:d}, which {flag} sets."
        raise RequestError(message, param, code="limit_exceeded", status=status)


def check_content(limits: Limits, content: object, input_limit: str) -> None:
    """Looks at parsed JSON, before it is validated item by item."""
    if not isinstance(content, dict):
        return
    for field, setting in (LIST_LIMITS | {"input": input_limit}).items():
        if isinstance(content.get(field), list):
            check_limit(limits, setting, len(content[field]), field)
    if isinstance(content.get("glossary"), list | dict):
        check_limit(limits, "max_glossary", len(content["glossary"]), "glossary")
    check_limit(limits, "max_json_depth", json_depth(content), None)
    if isinstance(content.get("n"), int | float):
        check_limit(limits, "max_choices", content["n"], "n")

    schema_fields = list(SCHEMA_FIELDS)
    # In Responses `text` holds the format; in /translate it is the document.
    if isinstance(content.get("text"), dict):
        schema_fields.append("text")
    for field in schema_fields:
        if content.get(field):
            check_limit(limits, "max_schema_size", least_json_length(content[field]), field)
            size = len(pydantic_core.to_json(content[field], fallback=repr))
            check_limit(limits, "max_schema_size", size, field)
    _check_schemas_in_strings(limits, content)


def _check_schemas_in_strings(limits: Limits, content: dict[str, object]) -> None:
    """Their size has been checked, so they are quick to parse."""
    schemas = {field: content.get(field) for field in ("json_schema", "guided_json")}
    if isinstance(outputs := content.get("structured_outputs"), dict):
        schemas["structured_outputs.json"] = outputs.get("json")
    for param, text in schemas.items():
        if isinstance(text, str):
            with suppress(ValueError):  # validation says what is wrong with it
                depth = json_depth({param: pydantic_core.from_json(mend_json(text))})
                check_limit(limits, "max_json_depth", depth, param)
