"""The tools of a message: the client's own, Anthropic's that a client runs, and a server's."""

import re
import tomllib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from importlib.resources import files
from itertools import chain

from gateway.dialects.shared.formats import ToolName
from gateway.dialects.shared.json_text import json_text
from gateway.dialects.shared.schema import JsonObject, Schema, validate
from gateway.errors import RequestError, listed, quoted
from gateway.reply.constraints import Tool

# A type is a family and a date, so a new version of a tool is known by its family.
SERVER_TYPES = re.compile(r"web_search|web_fetch|code_execution|advisor|tool_search|mcp_toolset")
SCREEN_TYPES = re.compile(r"computer|browser")


class InputTool(Schema):
    type: str = "custom"
    name: ToolName | None = None  # a set of tools has none
    description: str = ""
    input_schema: JsonObject = {}
    input_examples: list[JsonObject] = []
    strict: bool = False

    def to_tool(self, param: str) -> Tool:
        if SCREEN_TYPES.match(self.type):
            raise RequestError(
                f"{param}: the tool {quoted(self.type)} works a screen, and only Anthropic's "
                "models know its actions. Remove it, or declare it as a tool with an input_schema "
                "and no type.",
                f"{param}.type",
            )
        if self.name is None:
            raise RequestError(f"{param}.name: Field required.", f"{param}.name")
        tool = Tool(self.name, self.description, self.input_schema, self.strict)
        if self.type != "custom" and not self.input_schema:
            description, parameters = _built_in(self.type, param)
            tool = replace(tool, description=description, parameters=parameters)
        if self.input_examples:
            examples = "\n".join(map(json_text, self.input_examples))
            description = f"{tool.description}\nExamples of its input:\n{examples}"
            tool = replace(tool, description=description.lstrip())
        return tool


def _built_in(tool_type: str, param: str) -> tuple[str, JsonObject]:
    """Anthropic's models know these by heart, so a client sends no schema."""
    table = (files("templates") / "anthropic_tools.toml").read_text(encoding="utf-8")
    for entry in tomllib.loads(table).values():
        if re.fullmatch(entry["type"], tool_type):
            return entry["description"], entry["parameters"]
    raise RequestError(
        f"{param}: the tool type {quoted(tool_type)} is not known. Give the tool an input_schema.",
        f"{param}.type",
    )


@dataclass
class Toolbox:
    """The tools that hold at the end of a conversation, whose messages may add and remove some."""

    check_added_bytes: Callable[[int], None]  # of the definitions in messages
    server_tools: list[str] = field(default_factory=list)
    _added_bytes: int = 0
    _declared: dict[str, list[Tool]] = field(default_factory=dict)  # planning refuses a second
    _removed: set[str] = field(default_factory=set)

    @property
    def tools(self) -> list[Tool]:
        kept = (tools for name, tools in self._declared.items() if name not in self._removed)
        return list(chain.from_iterable(kept))

    def declare(self, given: InputTool, param: str) -> None:
        if SERVER_TYPES.match(given.type):
            self.server_tools.append(given.name or "mcp_toolset")
        else:
            tool = given.to_tool(param)
            self._declared.setdefault(tool.name, []).append(tool)

    def apply(self, blocks: Iterable[object], param: str) -> None:
        """Reads those of the blocks that change the tools."""
        for index, block in enumerate(blocks):
            place = f"{param}[{index}]"
            match block:
                case {"type": "tool_addition", "tool": {"definition": definition}}:
                    self._redefine(definition, f"{place}.tool.definition")
                case {"type": "tool_addition", "tool": {"name": str(name)}}:
                    self._removed.discard(name)
                case {"type": "tool_removal", "tool": {"name": str(name)}}:
                    self._removed.add(name)
                case {"type": "compaction", "tool_changes": list(changes)}:
                    self.apply(changes, f"{place}.tool_changes")

    def warnings(self) -> list[str]:
        if not self.server_tools:
            return []
        names = listed(self.server_tools)
        return [f"This server runs no tools, so the model is not given these: {names}."]

    def _redefine(self, definition: object, param: str) -> None:
        given = validate(InputTool, definition, param)
        self._added_bytes += len(json_text(definition))
        self.check_added_bytes(self._added_bytes)
        self._declared.pop(given.name or "", None)
        self._removed -= {given.name}
        self.declare(given, param)
