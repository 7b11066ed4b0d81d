"""The blocks of a reply as output items."""

from collections.abc import Sequence

from gateway.dialects.openai.responses.builtin_tools import BUILTIN_TOOLS
from gateway.dialects.openai.responses.logprobs import LogprobEntry
from gateway.dialects.openai.responses.tools import DeclaredTool, Toolset
from gateway.dialects.shared.schema import JsonObject
from gateway.reply.blocks import Block
from gateway.reply.formats import as_object
from gateway.surrogates import mend_json

ITEM_ID_PREFIXES = {"reasoning": "rs_", "content": "msg_", "call": "fc_"}


def item_id(block: Block) -> str:
    return ITEM_ID_PREFIXES[block.kind] + block.id


def encode_part(block: Block, logprobs: Sequence[LogprobEntry]) -> JsonObject:
    """The one content part of a reasoning item or a message."""
    if block.kind == "reasoning":
        return {"type": "reasoning_text", "text": block.text}
    return {"type": "output_text", "text": block.text, "annotations": [], "logprobs": logprobs}


def encode_item(
    block: Block, status: str, toolset: Toolset, logprobs: Sequence[LogprobEntry]
) -> JsonObject:
    item: JsonObject = {"id": item_id(block), "status": status}
    if block.kind == "call":
        return item | {"call_id": f"call_{block.id}"} | _call(block, status, toolset[block.name])
    if block.kind == "reasoning":
        item |= {"type": "reasoning", "summary": []}
    else:
        item |= {"type": "message", "role": "assistant"}
    return item | {"content": [encode_part(block, logprobs)]}


def _call(block: Block, status: str, declared: DeclaredTool) -> JsonObject:
    names: JsonObject = {"name": declared.tool.name}
    if declared.namespace:
        names["namespace"] = declared.namespace
    if declared.type == "function":
        return {"type": "function_call", **names, "arguments": block.text}

    # A call that was cut off has none, since Codex runs a call whatever its status.
    arguments = as_object(mend_json(block.text)) or {}
    if declared.type == "custom":
        return {"type": "custom_tool_call", **names, "input": arguments.get("input", "")}
    builtin = BUILTIN_TOOLS[declared.type]
    return {
        "type": f"{declared.type}_call",
        "status": builtin.cut_off_status if status == "incomplete" else status,
        builtin.arguments_field: builtin.blank | arguments,
        **builtin.item_fields,
    }
