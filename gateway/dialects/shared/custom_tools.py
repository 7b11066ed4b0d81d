"""OpenAI's custom tools. Their input is free text, so to a model each takes one string."""

import json
import re

from gateway.dialects.shared.formats import ToolName
from gateway.dialects.shared.json_text import json_text
from gateway.dialects.shared.schema import JsonObject, Schema
from gateway.prompt.prompt import ToolCall
from gateway.reply.constraints import Tool
from gateway.reply.formats import as_object
from gateway.text import SURROGATE

INPUT_START = re.compile(r'\s*\{\s*"input"\s*:\s*"')
# Whole characters of a JSON string. The first half of a surrogate pair waits for what follows it.
WHOLE_CHARACTERS = re.compile(
    r"""(?:
        [^"\\]+
      | \\["\\/bfnrt]
      | \\u[dD][89abAB][0-9a-fA-F]{2} (?: \\u[0-9a-fA-F]{4} | (?=[^\\]|\\[^u]) )
      | \\u(?![dD][89abAB])[0-9a-fA-F]{4}
    )*+""",
    re.VERBOSE,
)


class _CustomParameters(dict[str, object]):
    """A type of their own, since a client's function may declare equal parameters."""


class CustomTool(Schema):
    name: ToolName
    description: str = ""
    format: JsonObject = {}

    @property
    def syntax(self) -> str:
        """The input's grammar, if it has one. Chat nests it one level deeper than Responses."""
        match self.format:
            case {"definition": str(syntax)} | {"grammar": {"definition": str(syntax)}}:
                return syntax
        return ""

    @property
    def is_regex(self) -> bool:
        match self.format:
            case {"syntax": "regex"} | {"grammar": {"syntax": "regex"}}:
                return bool(self.syntax)
        return False

    def to_tool(self) -> Tool:
        description = self.description
        text = {"type": "string"}
        if self.is_regex:
            text["pattern"] = f"^(?:{self.syntax})$"
        if self.syntax:
            description += f"\nThe input's syntax:\n{self.syntax}"
        parameters = _CustomParameters(
            type="object",
            properties={"input": text},
            required=["input"],
            additionalProperties=False,
        )
        return Tool(self.name, description, parameters)

    def warnings(self) -> list[str]:
        if self.is_regex or not self.syntax:
            return []
        return [f"The grammar of the tool {self.name} is shown to the model, but not enforced."]


def is_custom(tool: Tool) -> bool:
    return isinstance(tool.parameters, _CustomParameters)


def custom_call(call_id: str, name: str, text: str) -> ToolCall:
    """A call that a client sends back, as the model wrote it."""
    return ToolCall(call_id, name, json_text({"input": text}))


def custom_input(arguments: str) -> str:
    """The input in a call's arguments; if they were cut off, as much of it as there is."""
    match as_object(arguments):
        case {"input": str(text)}:
            return SURROGATE.sub("\ufffd", text)
    return CustomInputReader().add(arguments)


class CustomInputReader:
    """Takes the pieces of a call's arguments, and gives the pieces of its input."""

    def __init__(self) -> None:
        self._unread = ""
        self._has_started = False

    def add(self, arguments: str) -> str:
        self._unread += arguments
        if not self._has_started:
            start = INPUT_START.match(self._unread)
            if start is None:
                return ""
            self._has_started = True
            self._unread = self._unread[start.end() :]
        whole = WHOLE_CHARACTERS.match(self._unread)
        assert whole is not None  # it matches the empty text too
        self._unread = self._unread[whole.end() :]
        text = json.loads(f'"{whole[0]}"', strict=False)
        return SURROGATE.sub("\ufffd", text)
