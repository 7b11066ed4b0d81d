"""The response object and its output items, at any point of a reply."""

import secrets
import time

from gateway.dialects.openai.responses.decode import ResponsesBody
from gateway.dialects.openai.responses.tools import NAMESPACE_SEPARATOR, is_custom
from gateway.dialects.shared.schema import JsonObject
from gateway.prompt.prompt import Conversation
from gateway.reply.blocks import Block
from gateway.reply.formats import as_object
from gateway.requests.events import FinishReason
from gateway.requests.joined_reply import JoinedMessage
from gateway.requests.plan import Plan

ITEM_ID_PREFIXES = {"reasoning": "rs_", "content": "msg_", "call": "fc_"}


def item_id(block: Block) -> str:
    return ITEM_ID_PREFIXES[block.kind] + block.id


def status_after(finish: FinishReason | None) -> str:
    if finish is None:
        return "in_progress"
    if finish == "length":
        return "incomplete"
    return "completed"


def encode_part(block: Block) -> JsonObject:
    """The one content part of a reasoning item or a message."""
    if block.kind == "reasoning":
        return {"type": "reasoning_text", "text": block.text}
    return {"type": "output_text", "text": block.text, "annotations": [], "logprobs": []}


class ResponseEncoder:
    def __init__(self, plan: Plan[Conversation], body: ResponsesBody) -> None:
        self.id = f"resp_{secrets.token_hex(16)}"
        self._created_at = int(time.time())
        self._plan = plan
        self._body = body
        tools = plan.request.input.constraints.tools
        self._custom_tools = {tool.name for tool in tools if is_custom(tool)}

    def is_custom_call(self, block: Block) -> bool:
        return block.name in self._custom_tools

    def response(self, message: JoinedMessage) -> JsonObject:
        body = self._body
        given_format = body.text.format.model_dump(by_alias=True, exclude_unset=True)
        output = [self.item(block, "completed") for block in message.blocks]
        response: JsonObject = {
            "id": self.id,
            "object": "response",
            "created_at": self._created_at,
            "model": self._plan.model.name,
            "status": status_after(message.finish),
            "error": None,
            "incomplete_details": None,
            "output": output,
            "instructions": body.instructions or None,
            "previous_response_id": body.previous_response_id,
            "max_output_tokens": body.max_output_tokens,
            "temperature": self._plan.sampling.temperature,
            "top_p": self._plan.sampling.top_p,
            "tools": body.tools,
            "tool_choice": body.tool_choice,
            "parallel_tool_calls": body.parallel_tool_calls,
            "text": {"format": {"type": "text", **given_format}},
            "metadata": body.metadata,
        }
        if message.finish == "length":
            response["incomplete_details"] = {"reason": "max_output_tokens"}
            if output:
                output[-1]["status"] = "incomplete"
        if message.finish:
            response["usage"] = self._usage()
        return response

    def item(self, block: Block, status: str) -> JsonObject:
        if block.kind == "call":
            return self._call_item(block, status)
        if block.kind == "reasoning":
            item: JsonObject = {"type": "reasoning", "id": item_id(block), "summary": []}
        else:
            item = {"type": "message", "id": item_id(block), "role": "assistant"}
        return {**item, "content": [encode_part(block)], "status": status}

    def _call_item(self, block: Block, status: str) -> JsonObject:
        if self.is_custom_call(block):
            arguments = as_object(block.text) or {}  # a call that was cut off has none
            item: JsonObject = {"type": "custom_tool_call", "input": arguments.get("input", "")}
        else:
            item = {"type": "function_call", "arguments": block.text}
        namespace, _, name = block.name.rpartition(NAMESPACE_SEPARATOR)
        item |= {"id": item_id(block), "call_id": f"call_{block.id}", "name": name}
        item["status"] = status
        if namespace:
            item["namespace"] = namespace
        return item

    def _usage(self) -> JsonObject:
        usage = self._plan.usage
        return {
            "input_tokens": usage.prompt_tokens,
            "input_tokens_details": {"cached_tokens": usage.cached_tokens, "cache_write_tokens": 0},
            "output_tokens": usage.generated_tokens,
            "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
            "total_tokens": usage.total_tokens,
        }
