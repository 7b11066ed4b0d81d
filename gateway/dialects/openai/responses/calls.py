"""The items that record a tool's call or its result, as a model's messages.

Tools that another server ran have a call item that holds the result too.
"""

from collections.abc import Iterator
from dataclasses import replace

from gateway.dialects.openai.responses.builtin_tools import BUILTIN_TOOLS
from gateway.dialects.openai.responses.tools import qualified_name
from gateway.dialects.shared.blocks import Arguments
from gateway.dialects.shared.content import Piece, message_of
from gateway.dialects.shared.custom_tools import custom_call
from gateway.dialects.shared.json_text import json_text
from gateway.dialects.shared.picture_parts import picture_in
from gateway.dialects.shared.results import read_result
from gateway.dialects.shared.schema import JsonObject, Schema, validate
from gateway.errors import as_name
from gateway.prompt.prompt import Message, ToolCall

# Where the calls of the other types keep their arguments, and a hosted one its result.
ARGUMENT_FIELDS = ("action", "actions", "queries", "code", "revised_prompt")
RESULT_FIELDS = ("output", "outputs", "results", "result", "error")


class CallItem(Schema):
    id: str = ""
    call_id: str = ""
    name: str = ""
    namespace: str = ""
    server_label: str = ""  # an MCP server's
    arguments: Arguments | None = None


class CustomCallItem(Schema):
    input: str = ""


class ResultItem(Schema):
    id: str = ""
    call_id: str = ""
    name: str = ""
    namespace: str = ""
    status: str = ""
    tools: list[JsonObject] = []


def is_call(item_type: str) -> bool:
    return item_type.endswith("_call") or item_type == "program"


def is_result(item_type: str) -> bool:
    return item_type.endswith("_output")


def read_call(item_type: str, item: JsonObject, param: str) -> Iterator[Message]:
    given = validate(CallItem, item, param)
    tool_type = item_type.removesuffix("_call")
    name = qualified_name(given.namespace or given.server_label, given.name or tool_type)
    # A function's result cites only `call_id`; the other tools' may cite the item.
    call_id = given.call_id if tool_type == "function" else given.call_id or given.id
    if tool_type == "custom_tool":
        call = custom_call(call_id, name, validate(CustomCallItem, item, param).input)
    else:
        call = ToolCall(call_id, name, given.arguments or _arguments(tool_type, item))
    yield Message("assistant", "", calls=[call])

    has_result_item = given.call_id or tool_type in ("function", "custom_tool", *BUILTIN_TOOLS)
    if pieces := list(_result_pieces(item, param)):
        yield message_of("tool", pieces, call_id=call_id)
    elif not has_result_item:
        yield Message("tool", as_name(item.get("status") or "completed"), call_id=call_id)


def read_call_result(item_type: str, item: JsonObject, param: str) -> Message:
    given = validate(ResultItem, item, param)
    pieces = list(_result_pieces(item, param))
    call_id = given.call_id
    match item_type:
        case "local_shell_call_output":
            call_id = call_id or given.id
        case "apply_patch_call_output":
            pieces.insert(0, given.status)  # its output may be absent, even when it failed
        case "tool_search_output":
            names = [name for tool in given.tools for name in _tool_names(tool)]
            pieces = [f"Found, and ready to be called: {', '.join(names) or 'no tools'}."]
    name = qualified_name(given.namespace, given.name) if given.name else None
    return replace(message_of("tool", pieces, call_id=call_id), name=name)


def _arguments(tool_type: str, item: JsonObject) -> str:
    builtin = BUILTIN_TOOLS.get(tool_type)
    if builtin is None:
        return json_text({field: item[field] for field in ARGUMENT_FIELDS if item.get(field)})
    given = item.get(builtin.arguments_field)
    if not isinstance(given, dict):
        return "{}"
    # What the model was not asked for must not seem to be its own words.
    declared = builtin.tool.parameters["properties"]
    arguments = {
        name: value
        for name, value in given.items()
        if value is not None and (name in declared or value != builtin.blank.get(name))
    }
    return json_text(arguments)


def _result_pieces(item: JsonObject, param: str) -> Iterator[Piece]:
    for field in RESULT_FIELDS:
        if item.get(field) is None:
            continue
        if field == "result" and item.get("type") == "image_generation_call":
            yield picture_in({"data": item[field]}, f"{param}.result")
        else:
            yield from read_result(item[field], f"{param}.{field}")


def _tool_names(tool: JsonObject) -> Iterator[str]:
    match tool:
        case {"type": "namespace", "name": str(namespace), "tools": list(members)}:
            for member in members:
                if isinstance(member, dict):
                    yield from (qualified_name(namespace, name) for name in _tool_names(member))
        case {"name": str(name)} | {"type": str(name)}:
            yield name
