"""The tools that a Responses body declares, as the functions that a model is shown."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from gateway.dialects.shared.formats import Function, ToolName
from gateway.dialects.shared.schema import JsonObject, Schema, validate
from gateway.reply.constraints import Tool

CUSTOM_TOOL_PARAMETERS = {
    "type": "object",
    "properties": {"input": {"type": "string"}},
    "required": ["input"],
}
NAMESPACE_SEPARATOR = "::"


class CustomTool(Schema):
    """Its input is free text, so to the model it is a function of one string."""

    name: ToolName
    description: str = ""
    format: JsonObject = {}

    def to_tool(self) -> Tool:
        description = self.description
        if syntax := self.format.get("definition"):
            description += f"\nThe input's syntax:\n{syntax}"
        return Tool(self.name, description, CUSTOM_TOOL_PARAMETERS)


class Namespace(Schema):
    name: ToolName
    tools: list[JsonObject] = []


def is_custom(tool: Tool) -> bool:
    """By identity, since a client's function may declare equal parameters."""
    return tool.parameters is CUSTOM_TOOL_PARAMETERS


def decode_tools(declared: Sequence[JsonObject], path: str) -> Iterator[Tool]:
    """Hosted tools, such as web search, are left out: the model can never call them."""
    for index, entry in enumerate(declared):
        param = f"{path}[{index}]"
        match entry.get("type"):
            case "function":
                yield validate(Function, entry, param).to_tool()
            case "custom":
                yield validate(CustomTool, entry, param).to_tool()
            case "namespace":
                namespace = validate(Namespace, entry, param)
                for tool in decode_tools(namespace.tools, f"{param}.tools"):
                    yield replace(tool, name=namespace.name + NAMESPACE_SEPARATOR + tool.name)
