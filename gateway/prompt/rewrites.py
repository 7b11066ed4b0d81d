"""Ways to say the same conversation to a template that drops or rejects parts of it.

`ROLE_REWRITES` runs from no change to the most change. The first that loses nothing is used.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import groupby, takewhile

from gateway.prompt.prompt import Message
from gateway.reply.formats import CallFormat

Messages = Sequence[Message]
RESULT = "The call of {name} returned:\n{content}"
AFTER_RESULTS = "Now answer my question in plain words, if this is enough to go on."
ACKNOWLEDGEMENT = "I have the results."


def with_system_text(messages: Messages, text: str) -> Messages:
    if not text:
        return messages
    if messages[0].role != "system":
        return [Message("system", text), *messages]
    system, *others = messages
    return [replace(system, content=f"{system.content}\n\n{text}"), *others]


def one_call_a_turn(messages: Messages) -> Messages:
    """Text goes before the calls, and each call is followed by its own result."""
    results = [message for message in messages if message.role == "tool"]
    result_of = {result.call_id: result for result in results}
    call_ids = [call.id for message in messages for call in message.calls]
    known_ids = set(call_ids)
    if len(known_ids) < len(call_ids) or len(result_of) < len(results):
        return messages  # the ids do not say which result is whose

    rewritten = []
    for message in messages:
        if not message.calls:
            follows_its_call = message.role == "tool" and message.call_id in known_ids
            if not follows_its_call:
                rewritten.append(message)
            continue
        if message.content:
            rewritten.append(replace(message, calls=(), reasoning=""))
        reasoning = message.reasoning
        for call in message.calls:
            rewritten.append(replace(message, content="", calls=[call], reasoning=reasoning))
            reasoning = ""  # it came once, before the first call
            if call.id in result_of:
                rewritten.append(result_of[call.id])
    return rewritten


def calls_as_text(messages: Messages, call_format: CallFormat) -> Messages:
    rewritten = []
    for is_result, run in groupby(messages, lambda message: message.role == "tool"):
        if not is_result:
            rewritten += [_with_calls_in_content(message, call_format) for message in run]
        elif call_format.tool_role:
            rewritten += run
        else:  # models repeat a call that a role unknown to them answers
            rewritten.append(_results_from_user(run))
    return rewritten


def _with_calls_in_content(message: Message, call_format: CallFormat) -> Message:
    if not message.calls:
        return message
    text = call_format.write([(call.name, call.arguments or "{}") for call in message.calls])
    if message.content:
        text = f"{message.content}\n{text}"
    return replace(message, content=text, calls=())


def _results_from_user(results: Iterable[Message]) -> Message:
    return Message("user", "\n\n".join([*map(result_as_text, results), AFTER_RESULTS]))


def result_as_text(result: Message) -> str:
    return RESULT.format(name=result.name or "the function", content=result.content)


def without_empty_replies(messages: Messages) -> Messages:
    """A client keeps a reply that was stopped, or cut off in its reasoning."""
    *earlier, last = messages
    said = [m for m in earlier if m.role != "assistant" or m.content or m.calls]
    return [*said, last]


def _unchanged(messages: Messages) -> Messages:
    return messages


def _one_system_message(messages: Messages) -> Messages:
    """A later one becomes the user's. Moved to the front, it would void the cached prompt."""
    leading = list(takewhile(lambda message: message.role == "system", messages))
    rest = [
        replace(message, role="user") if message.role == "system" else message
        for message in messages[len(leading) :]
    ]
    return [*_merge_repeated_roles(leading), *rest]


def _alternating_roles(messages: Messages) -> Messages:
    merged = _merge_repeated_roles(_one_system_message(messages))
    first_turn = 1 if merged[0].role == "system" else 0
    if len(merged) == first_turn or merged[first_turn].role != "user":
        merged.insert(first_turn, Message("user", "."))
    return merged


def _no_system_role(messages: Messages) -> Messages:
    first, *others = _one_system_message(messages)
    if first.role == "system":
        first = replace(first, role="user")
    return _alternating_roles([first, *others])


def _acknowledged_results(messages: Messages) -> Messages:
    """Mistral's templates want an assistant's turn between a result and a user's text."""
    rewritten: list[Message] = []
    for message in _alternating_roles(messages):
        if message.role == "user" and rewritten and rewritten[-1].role == "tool":
            rewritten.append(Message("assistant", ACKNOWLEDGEMENT))
        rewritten.append(message)
    return rewritten


def _merge_repeated_roles(messages: Messages) -> list[Message]:
    runs = runs_of(messages, _can_merge)
    return [replace(run[-1], content="\n\n".join(each.content for each in run)) for run in runs]


def runs_of(
    messages: Iterable[Message], continues: Callable[[Message, Message], bool]
) -> list[list[Message]]:
    """Each run is merged at once, since one by one would take quadratic time."""
    runs: list[list[Message]] = []
    for message in messages:
        if not (runs and continues(runs[-1][-1], message)):
            runs.append([])
        runs[-1].append(message)
    return runs


def _can_merge(previous: Message, message: Message) -> bool:
    return previous.role == message.role and message.role != "tool" and not previous.calls


ROLE_REWRITES: Sequence[Callable[[Messages], Messages]] = (
    _unchanged,
    _one_system_message,
    _alternating_roles,
    _acknowledged_results,
    _no_system_role,
)
