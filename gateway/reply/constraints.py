"""What a request asks of its reply. The grammar enforces it, and the parser reads by it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

Schema = Mapping[str, Any]

_ANNOTATIONS = {"description", "title", "default", "examples", "deprecated", "$schema", "$comment"}


@dataclass(frozen=True)
class Tool:
    name: str
    description: str = ""
    parameters: Schema = field(default_factory=dict)

    @property
    def properties(self) -> Mapping[str, Any]:
        properties = self.parameters.get("properties")
        return properties if isinstance(properties, dict) else {}

    def declaration(self) -> dict[str, Any]:
        """As chat templates expect it."""
        parameters = self.parameters or {"type": "object", "properties": {}}
        function = {"name": self.name, "description": self.description, "parameters": parameters}
        return {"type": "function", "function": function}


def keywords(schema: Any) -> set[str]:
    """The keywords of a schema that constrain its value."""
    return set(schema) - _ANNOTATIONS if isinstance(schema, dict) else set()


def is_plain_text(schema: Any) -> bool:
    """Whether a key-value format can write the value bare. Other strings are enforced as JSON."""
    if keywords(schema) - {"enum"} != {"type"} or schema["type"] != "string":
        return False
    if "enum" not in schema:
        return True
    options = schema["enum"]
    if not isinstance(options, list) or not options:
        return False
    return all(isinstance(option, str) for option in options)


@dataclass(frozen=True)
class OutputFormat:
    """A constraint on the reply's text."""

    kind: Literal["json", "regex", "choice", "grammar"]
    value: Any
    param: str  # the field that asked for it


@dataclass(frozen=True)
class ReplyConstraints:
    tools: Sequence[Tool] = ()
    tool_choice: Literal["none", "auto", "required"] = "auto"
    allowed_names: Sequence[str] | None = None  # the names that may be called, if not all
    parallel: bool = True
    output_format: OutputFormat | None = None

    @property
    def allowed_tools(self) -> list[Tool]:
        if self.tool_choice == "none":
            return []
        return [
            tool
            for tool in self.tools
            if self.allowed_names is None or tool.name in self.allowed_names
        ]


# Whether the reply begins inside a reasoning block, may open one, or has none.
Reasoning = Literal["open", "possible", "over"]
