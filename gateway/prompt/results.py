"""Ties each tool's result to its call, since templates print the call's id or its tool's name."""

from collections.abc import Sequence
from dataclasses import replace

from gateway.prompt.prompt import Message, ToolCall
from gateway.prompt.rewrites import Messages, result_as_text

NO_RESULT = "[This call has no result.]"


def with_results_linked(messages: Messages) -> Messages:
    """Gives each call an id of its own. Clients use one id again in every turn, or send none."""
    links = _Links()
    return [links.add(message) for message in messages]


class _Links:
    def __init__(self) -> None:
        self._used_ids: set[str] = set()
        self._latest: dict[str, ToolCall] = {}  # by the client's id
        # Of the latest message with calls, each with the client's id.
        self._unanswered: list[tuple[str, ToolCall]] = []

    def add(self, message: Message) -> Message:
        if message.calls:
            return replace(message, calls=self._add_calls(message.calls))
        if message.role != "tool":
            return message
        if call := self._answered_by(message):
            return replace(message, call_id=call.id, name=message.name or call.name)
        self._used_ids.add(message.call_id or "")  # so that no later call seems to be its own
        return message

    def _add_calls(self, given: Sequence[ToolCall]) -> list[ToolCall]:
        self._unanswered = []
        for call in given:
            unique = replace(call, id=self._unused_id(call.id))
            self._latest[call.id] = unique
            self._unanswered.append((call.id, unique))
        return [call for _, call in self._unanswered]

    def _unused_id(self, call_id: str) -> str:
        while not call_id or call_id in self._used_ids:
            call_id += f"#{len(self._used_ids)}"
        self._used_ids.add(call_id)
        return call_id

    def _answered_by(self, result: Message) -> ToolCall | None:
        for index, (given_id, call) in enumerate(self._unanswered):
            by_id = result.call_id == given_id
            by_order = not result.call_id and result.name in (None, "", call.name)
            if (by_id and given_id) or by_order:
                del self._unanswered[index]
                return call
        if not result.call_id:
            return None
        return self._latest.get(result.call_id)


def with_results_paired(messages: Messages) -> Messages:
    """One result for each call, straight after it, as strict templates demand.

    A client breaks that rule when it trims its history, or when its user interrupts a tool.
    A result that is left over becomes the user's text. The messages must have been linked.
    """
    call_ids = {call.id for message in messages for call in message.calls}
    first_results: dict[str, int] = {}
    for index, message in enumerate(messages):
        if message.role == "tool" and message.call_id in call_ids:
            first_results.setdefault(message.call_id, index)
    moved = set(first_results.values())

    paired = []
    for index, message in enumerate(messages):
        if message.role != "tool":
            paired.append(message)
        elif index not in moved:
            paired.append(Message("user", result_as_text(message)))
        for call in message.calls:
            if call.id in first_results:
                paired.append(messages[first_results[call.id]])
            else:
                paired.append(Message("tool", NO_RESULT, name=call.name, call_id=call.id))
    return paired
