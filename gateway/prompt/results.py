"""Ties each tool's result to its call, since templates print the call's id or its tool's name."""

from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import replace

from gateway.prompt.prompt import Message, ToolCall
from gateway.prompt.rewrites import Messages, result_as_text

NO_RESULT = "[This call has no result.]"
LONGEST_NAME = 512  # of a call, where any number of results may repeat it


def with_results_linked(messages: Messages) -> Messages:
    """Gives each call an id of its own. Clients use one id again in every turn, or send none."""
    links = _Links()
    return [links.add(message) for message in messages]


class _Unanswered:
    """Calls in their order, by each way in which a result may point to one."""

    def __init__(self) -> None:
        self._queues: dict[tuple[str, str], deque[ToolCall]] = defaultdict(deque)
        self._answered: set[str] = set()

    def add(self, given_id: str, call: ToolCall) -> None:
        for key in (("id", given_id), ("name", call.name), ("order", "")):
            self._queues[key].append(call)

    def take(self, result: Message) -> ToolCall | None:
        key = ("order", "")
        if result.call_id:
            key = ("id", result.call_id)
        elif result.name:
            key = ("name", result.name)
        queue = self._queues[key]
        while queue:
            call = queue.popleft()
            if call.id not in self._answered:
                self._answered.add(call.id)
                return call
        return None


class _Links:
    def __init__(self) -> None:
        self._used_ids: set[str] = set()
        self._latest: dict[str, ToolCall] = {}  # by the client's id
        self._unanswered = _Unanswered()  # of the latest message with calls

    def add(self, message: Message) -> Message:
        if message.calls:
            return replace(message, calls=self._add_calls(message.calls))
        if message.role != "tool":
            return message
        if call := self._answered_by(message):
            return replace(message, call_id=call.id, name=message.name or call.name[:LONGEST_NAME])
        self._used_ids.add(message.call_id or "")  # so that no later call seems to be its own
        return message

    def _add_calls(self, given: Sequence[ToolCall]) -> list[ToolCall]:
        self._unanswered = _Unanswered()
        calls = []
        for call in given:
            unique = replace(call, id=self._unused_id(call.id))
            self._latest[call.id] = unique
            self._unanswered.add(call.id, unique)
            calls.append(unique)
        return calls

    def _unused_id(self, call_id: str) -> str:
        while not call_id or call_id in self._used_ids:
            call_id += f"#{len(self._used_ids)}"
        self._used_ids.add(call_id)
        return call_id

    def _answered_by(self, result: Message) -> ToolCall | None:
        if call := self._unanswered.take(result):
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
