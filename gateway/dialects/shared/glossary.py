"""A glossary as clients write it: terms with their renderings, or terms to keep."""

import re
from typing import Annotated

from pydantic import PlainValidator, WithJsonSchema

from gateway.errors import quoted

LONGEST_ENTRY = 200  # characters, of a term or of its rendering
CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")
JSON_SCHEMA = {
    "anyOf": [
        {"type": "object", "additionalProperties": {"type": ["string", "null"]}},
        {"type": "array", "items": {"type": "string"}},
    ]
}


def parse_glossary(given: object) -> dict[str, str]:
    """A term to keep maps to itself. Raises ValueError."""
    glossary: dict[str, str] = {}
    for given_term, given_rendering in _entries(given):
        term = _checked(given_term, "A term")
        rendering = term
        if given_rendering is not None:
            rendering = _checked(given_rendering, f"The rendering of {quoted(term)}")
        if glossary.setdefault(term, rendering) != rendering:
            raise ValueError(f"{quoted(term)} has two renderings")
    return glossary


def _entries(given: object) -> list[tuple[object, object]]:
    if isinstance(given, dict):
        return list(given.items())
    if isinstance(given, list):
        return [(term, None) for term in given]
    # A form cannot tell one term from a list of one. Broken JSON is not taken for a term.
    if isinstance(given, str) and not given.lstrip().startswith(("{", "[")):
        return [(given, None)]
    raise ValueError("Input should be an object from term to rendering, or a list of terms")


def _checked(entry: object, role: str) -> str:
    if not isinstance(entry, str):
        raise ValueError(f"{role} should be a string, not {quoted(entry)}")
    if len(entry) > LONGEST_ENTRY:
        raise ValueError(f"{role} is over {LONGEST_ENTRY} characters: {quoted(entry)}")
    if not entry.strip():
        raise ValueError(f"{role} is empty")
    if CONTROL_CHARACTER.search(entry):
        raise ValueError(f"{role} has a control character or a line break: {quoted(entry)}")
    return entry.strip()


Glossary = Annotated[dict[str, str], PlainValidator(parse_glossary), WithJsonSchema(JSON_SCHEMA)]
