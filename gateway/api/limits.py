"""Refuses what is too large, before any costly work is done on it."""

from typing import Any

import pydantic_core

from gateway.errors import RequestError
from gateway.settings import Limits
from gateway.vocabulary import Vocabulary

LONGEST_STOP = 1000
QUICK_TO_TOKENIZE = 2**17  # characters
LISTS = {
    "messages": "max_messages",
    "tools": "max_tools",
    "stop": "max_stops",
    "stop_sequences": "max_stops",
    "q": "max_batch",
}
SCHEMAS = (
    "tools",
    "response_format",
    "output_config",
    "output_format",
    "grammar",
    "regex",
    "choice",
)


def check(limits: Limits, name: str, amount: int, param: str | None, *, status: int = 400) -> None:
    if amount > (limit := getattr(limits, name)):
        flag = "--" + name.replace("_", "-")
        message = f"{param or 'The body'} is over the limit of {limit:d}, which {flag} sets."
        raise RequestError(message, param, code="limit_exceeded", status=status)


def check_content(limits: Limits, content: Any, input_limit: str) -> None:
    """Looks at parsed JSON, before it is validated item by item."""
    if not isinstance(content, dict):
        return
    for field, name in (LISTS | {"input": input_limit}).items():
        if isinstance(content.get(field), list):
            check(limits, name, len(content[field]), field)
    check(limits, "max_json_depth", _depth(content), None)
    if isinstance(content.get("n"), int | float):
        check(limits, "max_choices", content["n"], "n")
    for field in (*SCHEMAS, "text"):
        if content.get(field) and (field != "text" or isinstance(content[field], dict)):
            check(limits, "max_schema_size", len(pydantic_core.to_json(content[field])), field)


def refuse_far_too_long(vocabulary: Vocabulary, context: int, text: str, param: str) -> None:
    """Tokenizing takes a second and 100 MB for each megabyte, so a long text's start goes first."""
    size = QUICK_TO_TOKENIZE
    while size < len(text):
        if (count := len(vocabulary.encode(text[:size]))) > context + 16:  # the cut may add a few
            raise RequestError(
                f"This model's maximum context length is {context} tokens, and the first {size} "
                f"characters of {param} have {count} tokens. Shorten it.",
                param,
                code="context_length_exceeded",
            )
        size *= 2


def _depth(content: Any) -> int:
    depth, level = 0, [content]
    while level:
        children = (item.values() if isinstance(item, dict) else item for item in level)
        level = [child for group in children for child in group if isinstance(child, dict | list)]
        depth += 1
    return depth
