"""Ways to say the same conversation to a template that drops or rejects parts of it.

Each list runs from no change to the most change. The template gets the first that it keeps whole.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import groupby

from gateway.prompt.prompt import Message
from gateway.reply.formats import CallFormat

Messages = Sequence[Message]
RESULT = "The call of {name} returned:\n{content}"
AFTER_RESULTS = "Now answer my question in plain words, if this is enough to go on."


def with_system_text(messages: Messages, text: str) -> Messages:
    if not text:
        return messages
    if messages[0].role != "system":
        return [Message("system", text), *messages]
    return [replace(messages[0], content=f"{messages[0].content}\n\n{text}"), *messages[1:]]


def one_call_a_turn(messages: Messages) -> Messages:
    """Text goes before the calls, and each call is followed by its own result."""
    results = {m.call_id: m for m in messages if m.role == "tool"}
    calls = [call.id for message in messages for call in message.calls]
    if len(set(calls)) < len(calls) or len(results) < sum(m.role == "tool" for m in messages):
        return messages  # the ids do not say which result is whose
    rewritten = []
    for message in messages:
        if message.calls and message.content:
            rewritten.append(replace(message, calls=(), reasoning=""))
        for call in message.calls:
            rewritten.append(replace(message, content="", calls=[call]))
            rewritten += [results[call.id]] if call.id in results else []
        if not message.calls and not (message.role == "tool" and message.call_id in calls):
            rewritten.append(message)
    return rewritten


def calls_as_text(messages: Messages, form: CallFormat) -> Messages:
    """Results come from the user, because models repeat a call that an unknown role answers."""
    rewritten = []
    for is_result, run in groupby(messages, lambda message: message.role == "tool"):
        if is_result:
            results = [RESULT.format(name=m.name or "the function", content=m.content) for m in run]
            rewritten.append(Message("user", "\n\n".join([*results, AFTER_RESULTS])))
            continue
        for message in run:
            calls = [(call.name, call.arguments or "{}") for call in message.calls]
            text = "\n".join(filter(None, [message.content, form.write(calls) if calls else ""]))
            rewritten.append(replace(message, content=text, calls=()))
    return rewritten


def _unchanged(messages: Messages) -> Messages:
    return messages


def _one_system_message(messages: Messages) -> Messages:
    system = [message for message in messages if message.role == "system"]
    return [*_merged(system), *(message for message in messages if message.role != "system")]


def _taking_turns(messages: Messages) -> Messages:
    merged = _merged(_one_system_message(messages))
    start = int(merged[0].role == "system")
    if len(merged) == start or merged[start].role != "user":
        merged.insert(start, Message("user", "."))
    return merged


def _no_system_role(messages: Messages) -> Messages:
    users = [
        replace(m, role="user") if m.role == "system" else m for m in _one_system_message(messages)
    ]
    return _taking_turns(users)


def _merged(messages: Messages) -> list[Message]:
    merged: list[Message] = []
    for message in messages:
        if merged and merged[-1].role == message.role != "tool" and not merged[-1].calls:
            message = replace(message, content=f"{merged.pop().content}\n\n{message.content}")
        merged.append(message)
    return merged


ROLE_REWRITES: Sequence[Callable[[Messages], Messages]] = (
    _unchanged,
    _one_system_message,
    _taking_turns,
    _no_system_role,
)
