"""The tools that OpenAI defines and a client runs. To a model, each is a function.

Its arguments are one field of the call's item, such as the `action` of a `shell_call`.
"""

from dataclasses import dataclass, field

from gateway.dialects.shared.schema import JsonObject
from gateway.reply.constraints import Tool


@dataclass(frozen=True)
class BuiltinTool:
    tool: Tool
    arguments_field: str
    blank: JsonObject  # what the specification requires of the arguments, whatever the model gives
    item_fields: JsonObject = field(default_factory=dict)
    cut_off_status: str = "incomplete"


def _object(required: list[str], **properties: JsonObject) -> JsonObject:
    return {
        "type": "object",
        "properties": properties,
        "required": required,
        "additionalProperties": False,
    }


_TEXT: JsonObject = {"type": "string"}
_TEXTS: JsonObject = {"type": "array", "items": _TEXT, "minItems": 1}
_INTEGER: JsonObject = {"type": "integer"}

_LOCAL_SHELL = Tool(
    "local_shell",
    "Runs a program on the user's machine, and returns its output. "
    'The command is the program and its arguments, such as ["bash", "-lc", "ls"].',
    _object(["command"], command=_TEXTS, working_directory=_TEXT, timeout_ms=_INTEGER),
)
_SHELL = Tool(
    "shell",
    "Runs shell command lines on the user's machine, one after another, and returns their output.",
    _object(["commands"], commands=_TEXTS, timeout_ms=_INTEGER, max_output_length=_INTEGER),
)
_APPLY_PATCH = Tool(
    "apply_patch",
    "Creates, updates or deletes one file. To create, the diff is the file's lines, each after "
    '"+". To update, it is hunks: a line "@@", then lines that start with " " (unchanged), '
    '"-" (removed) or "+" (added). To delete, it is empty.',
    _object(
        ["type", "path", "diff"],
        type={"type": "string", "enum": ["create_file", "update_file", "delete_file"]},
        path=_TEXT,
        diff=_TEXT,
    ),
)
_TOOL_SEARCH = Tool(
    "tool_search",
    "Finds more tools, which you can then call.",
    _object(["query"], query=_TEXT),
)

# By the tool's type. The type of its calls is that and "_call".
BUILTIN_TOOLS = {
    "local_shell": BuiltinTool(_LOCAL_SHELL, "action", {"type": "exec", "command": [], "env": {}}),
    "shell": BuiltinTool(
        _SHELL,
        "action",
        {"commands": [], "timeout_ms": None, "max_output_length": None},
        {"environment": {"type": "local"}},
    ),
    "apply_patch": BuiltinTool(
        _APPLY_PATCH,
        "operation",
        {"type": "update_file", "path": "", "diff": ""},
        cut_off_status="in_progress",  # the only one that it has beside "completed"
    ),
    "tool_search": BuiltinTool(_TOOL_SEARCH, "arguments", {}, {"execution": "client"}),
}
