"""What a request asks of its reply. The grammar enforces it, and the parser reads by it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from gateway.reply.schemas.references import Schema

ToolDeclaration = dict[str, Any]


@dataclass(frozen=True)
class Tool:
    name: str
    description: str = ""
    parameters: Schema = field(default_factory=dict)
    strict: bool = False  # refuse the schema, rather than loosen what cannot be enforced

    def declaration(self) -> ToolDeclaration:
        """As chat templates expect it."""
        parameters = self.parameters or {"type": "object", "properties": {}}
        function = {"name": self.name, "description": self.description, "parameters": parameters}
        return {"type": "function", "function": function}


@dataclass(frozen=True)
class OutputFormat:
    """A constraint on the reply's text."""

    kind: Literal["json", "regex", "choice", "grammar"]
    value: Any
    param: str  # the field that asked for it
    strict: bool = False  # as for a tool; only a JSON schema is ever loosened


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


# Whether the reply begins inside a reasoning block, may open one, has none, or continues an answer.
Reasoning = Literal["open", "possible", "over", "answering"]
