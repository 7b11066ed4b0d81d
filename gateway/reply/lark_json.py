"""A schema as llguidance's own JSON grammar: on one line, with its keys in the schema's order."""

import json
from typing import Any

from gateway.reply.schemas import Schema, is_note

# One way to space JSON, so that a model cannot lose itself in white space.
SPACING = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
ROOT_POINTER = "/$defs/root"  # where a part of a schema is given the whole
_ROOT = f"#{ROOT_POINTER}"


def json_grammar(schema: Schema, **options: bool) -> str:
    return f"%json {json.dumps({**_cleaned(schema, '#'), 'x-guidance': SPACING | options})}"


def json_grammar_of_part(schema: Any, root: Schema) -> str:
    """For a part of a tool's schema, whose references start from the whole."""
    whole: dict[str, Any] = {"allOf": [_cleaned(schema, _ROOT)]}
    if '"$ref"' in json.dumps(schema):
        without_id = {key: value for key, value in root.items() if key != "$id"}
        whole["$defs"] = {"root": _cleaned(without_id, _ROOT)}
    return json_grammar(whole, json_allow_general_unicode_escapes=True)


def _cleaned(node: Any, root: str) -> Any:
    """Without keywords that do nothing, and with references that start from `root`."""
    if isinstance(node, list):
        return [_cleaned(item, root) for item in node]
    if not isinstance(node, dict):
        return node
    kept = {}
    for keyword, value in node.items():
        if keyword in ("const", "enum"):  # these hold data, not schemas
            kept[keyword] = value
        elif keyword == "$ref" and isinstance(value, str) and f"{value}/".startswith("#/"):
            kept[keyword] = root + value.removeprefix("#")
        elif not is_note(keyword, value):
            kept[keyword] = _cleaned(value, root)
    return kept
