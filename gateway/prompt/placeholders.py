"""A conversation with a unique word for each text, to see which of them a template drops."""

from dataclasses import replace

from gateway.prompt.prompt import Message, ToolCall
from gateway.prompt.rewrites import Messages
from gateway.reply.constraints import ToolDeclaration
from gateway.reply.formats import to_json

PLACEHOLDER_KEY = "stateroom_key"


def with_placeholders(
    messages: Messages, tools: list[ToolDeclaration]
) -> tuple[list[Message], list[ToolDeclaration], list[str]]:
    """The messages and tools with a placeholder for each text, and the placeholders."""
    placeholders: list[str] = []

    def placeholder() -> str:
        placeholders.append(f"stateroom{len(placeholders)}mark")
        return placeholders[-1]

    def probe_call(call: ToolCall) -> ToolCall:
        arguments = to_json({PLACEHOLDER_KEY: placeholder()})
        return replace(call, name=placeholder(), arguments=arguments)

    def probe_message(message: Message) -> Message:
        content = placeholder() if message.content else ""
        if message.role == "system":
            # Its text can steer the template: SmolLM3's /system_override drops the tools.
            content = message.content + content
        calls = [probe_call(call) for call in message.calls]
        reasoning = "thought" if message.reasoning else ""
        return replace(message, content=content, calls=calls, reasoning=reasoning)

    def probe_tool(tool: ToolDeclaration) -> ToolDeclaration:
        return tool | {"function": tool["function"] | {"name": placeholder()}}

    probe_messages = [probe_message(message) for message in messages]
    probe_tools = [probe_tool(tool) for tool in tools]
    return probe_messages, probe_tools, placeholders
