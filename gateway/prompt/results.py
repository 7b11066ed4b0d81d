"""Ties each tool's result to its call, since templates print the call's id or its tool's name."""

from dataclasses import replace
from itertools import count

from gateway.prompt.prompt import Message, ToolCall
from gateway.prompt.rewrites import Messages


def with_results_linked(messages: Messages) -> Messages:
    """Clients send only the id, which some use again in every turn, or no id at all."""
    new_ids = (f"unnamed call {number}" for number in count())
    tool_names: dict[str, str] = {}
    unanswered: dict[str, ToolCall] = {}  # of the latest message with calls, by id
    linked: list[Message] = []
    for message in messages:
        if message.calls:
            calls = [call if call.id else replace(call, id=next(new_ids)) for call in message.calls]
            message = replace(message, calls=calls)
            unanswered = {call.id: call for call in calls}
            tool_names |= {call.id: call.name for call in calls}
        elif message.role == "tool":
            call_id = message.call_id or _answered_by(message, unanswered)
            if call_id:
                unanswered.pop(call_id, None)
                name = message.name or tool_names.get(call_id)
                message = replace(message, call_id=call_id, name=name)
        linked.append(message)
    return linked


def _answered_by(result: Message, unanswered: dict[str, ToolCall]) -> str | None:
    fitting = (call.id for call in unanswered.values() if result.name in (None, "", call.name))
    return next(fitting, None)
