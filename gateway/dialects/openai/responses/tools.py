"""The tools that a Responses request declares, as the functions that a model is shown."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from gateway.dialects.openai.responses.builtin_tools import BUILTIN_TOOLS
from gateway.dialects.shared.custom_tools import CustomTool
from gateway.dialects.shared.formats import Function, ToolName
from gateway.dialects.shared.schema import JsonObject, Schema, validate
from gateway.errors import RequestError, as_name, listed, quoted
from gateway.reply.constraints import Tool

NAMESPACE_SEPARATOR = "::"
NAMED_TYPES = ("function", "custom", "namespace")
# A client runs these, but each answers with a picture.
SCREEN_TOOLS = ("computer", "computer_use", "computer_use_preview")


def qualified_name(namespace: str, name: str) -> str:
    return f"{namespace}{NAMESPACE_SEPARATOR}{name}" if namespace else name


def type_of(tool: JsonObject) -> str:
    return as_name(tool.get("type") or "function")


@dataclass(frozen=True)
class DeclaredTool:
    type: str  # "function", "custom", or a key of `BUILTIN_TOOLS`
    tool: Tool  # with the client's name for it
    namespace: str = ""

    @property
    def name(self) -> str:
        """As the model knows it."""
        return qualified_name(self.namespace, self.tool.name)


class Namespace(Schema):
    name: ToolName
    description: str = ""
    tools: list[JsonObject] = []


class Skill(Schema):
    name: str = ""
    description: str = ""
    path: str = ""


class ShellEnvironment(Schema):
    type: str = "local"
    skills: list[Skill] = []


class BuiltinDeclaration(Schema):
    type: str
    description: str = ""
    parameters: JsonObject = {}
    environment: ShellEnvironment = ShellEnvironment()

    def to_tool(self) -> Tool:
        tool = BUILTIN_TOOLS[self.type].tool
        lines = [self.description or tool.description]
        for skill in self.environment.skills:
            lines.append(f"The skill {skill.name} is in {skill.path}: {skill.description}")
        if self.type == "tool_search" and self.parameters:
            tool = replace(tool, parameters=self.parameters)
        return replace(tool, description="\n".join(lines))


class Toolset:
    """A request's `tools`, and those that items of its conversation add."""

    def __init__(self, declared: Sequence[JsonObject]) -> None:
        self._hosted: list[str] = []
        self._warnings: list[str] = []
        self._by_name: dict[str, DeclaredTool] = {}
        for index, entry in enumerate(declared):
            param = f"tools[{index}]"
            for tool in self._decode(entry, param):
                if tool.name in self._by_name:
                    raise RequestError(
                        f"{param}: two tools have the same name, {quoted(tool.name)}.", "tools"
                    )
                self._by_name[tool.name] = tool

    def __getitem__(self, name: str) -> DeclaredTool:
        return self._by_name[name]

    @property
    def tools(self) -> list[Tool]:
        return [replace(declared.tool, name=name) for name, declared in self._by_name.items()]

    @property
    def warnings(self) -> list[str]:
        warnings = list(dict.fromkeys(self._warnings))
        if self._hosted:
            places = listed(self._hosted)
            warnings.append(f"This server runs no tools, so the model is not offered {places}.")
        return warnings

    def add(self, entry: JsonObject, param: str) -> None:
        """It replaces a tool of its name. A faulty one is left out, since it stays in a history."""
        try:
            self._by_name |= {tool.name: tool for tool in self._decode(entry, param)}
        except RequestError as fault:
            self._warnings.append(f"A tool is left out. {fault}")

    def names_for(self, chosen: JsonObject) -> list[str]:
        """The model's names for an entry of `tool_choice`. An unknown name is left as it is."""
        declared = self._by_name.values()
        tool_type = type_of(chosen)
        if tool_type in BUILTIN_TOOLS:
            return [tool.name for tool in declared if tool.type == tool_type]
        if tool_type not in NAMED_TYPES:
            return []  # a server runs it, even if a function has its name
        match chosen:
            case {"type": "namespace", "name": str(namespace)}:
                members = [tool.name for tool in declared if tool.namespace == namespace]
                return members or [namespace]
            case {"name": str(name), "namespace": str(namespace)}:
                return [qualified_name(namespace, name)]
            case {"name": str(name)} if name in self._by_name:
                return [name]
            case {"name": str(name)}:
                return [tool.name for tool in declared if tool.tool.name == name] or [name]
        return []

    def _decode(self, entry: JsonObject, param: str) -> Iterator[DeclaredTool]:
        match type_of(entry):
            case "function":
                yield DeclaredTool("function", validate(Function, entry, param).to_tool())
            case "custom":
                custom = validate(CustomTool, entry, param)
                self._warnings += custom.warnings()
                yield DeclaredTool("custom", custom.to_tool())
            case "namespace":
                yield from self._members(validate(Namespace, entry, param), param)
            case "tool_search" if entry.get("execution") != "client":
                pass  # there is nothing left to find: deferred tools are shown from the start
            case tool_type if tool_type in BUILTIN_TOOLS:
                builtin = validate(BuiltinDeclaration, entry, param)
                if builtin.environment.type == "local":
                    yield DeclaredTool(tool_type, builtin.to_tool())
                else:
                    self._hosted.append(f"{param} ({quoted(tool_type)} in a container)")
            case tool_type if tool_type in SCREEN_TOOLS or entry.get("execution") == "client":
                raise RequestError(
                    f"{param}: a tool of the type {quoted(tool_type)} is not supported. "
                    "Declare a function that returns text in its place.",
                    f"{param}.type",
                )
            case tool_type:
                self._hosted.append(f"{param} ({quoted(tool_type)})")

    def _members(self, namespace: Namespace, param: str) -> Iterator[DeclaredTool]:
        """Templates know no namespaces, so the first member carries the description of all."""
        heading = namespace.description
        for index, entry in enumerate(namespace.tools):
            for member in self._decode(entry, f"{param}.tools[{index}]"):
                tool = member.tool
                if heading:
                    about = f"About all {namespace.name} tools: {heading}"
                    tool = replace(tool, description=f"{tool.description}\n{about}".lstrip())
                    heading = ""
                inner = member.namespace
                path = qualified_name(namespace.name, inner) if inner else namespace.name
                yield DeclaredTool(member.type, tool, path)
