"""OpenAI's own specification, as a validator of our replies."""

import functools

import jsonschema
import yaml


def modernised(node):
    """JSON Schema has no `nullable`: the old mark becomes a choice with null."""
    if isinstance(node, list):
        return [modernised(item) for item in node]
    if not isinstance(node, dict):
        return node
    rest = {key: modernised(value) for key, value in node.items() if key != "nullable"}
    return {"anyOf": [rest, {"type": "null"}]} if node.get("nullable") is True else rest


@functools.cache
def _components(path):
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    return modernised(yaml.load(path.read_text(encoding="utf-8"), loader)["components"])


def violations(path, name, value):
    schema = {"$ref": f"#/components/schemas/{name}", "components": _components(path)}
    errors = jsonschema.Draft202012Validator(schema).iter_errors(value)
    return [f"{error.json_path}: {error.message[:200]}" for error in errors]
