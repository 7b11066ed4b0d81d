"""A conversation, through the model's chat template, to token ids.

Only the template can write a special token: all that came from the client stays text. And none
of it is lost. What a template drops depends on the whole conversation, so each one is first
rendered with a mark in place of every text, and rewritten until all the marks come through.
"""

import hashlib
import secrets
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from importlib.resources import files
from itertools import product
from typing import Any

from gateway.errors import RequestError, quoted
from gateway.prompt import rewrites
from gateway.prompt.prompt import Conversation, Message, Prompt, ToolCall
from gateway.prompt.rewrites import Messages
from gateway.prompt.sandbox import compile_template
from gateway.reply.expectation import Reasoning
from gateway.reply.formats import as_object, find_format, to_json
from gateway.vocabulary import Vocabulary

RESERVED_VARIABLES = frozenset({"messages", "tools", "add_generation_prompt"})
NO_CALLS = "These tools cannot be called now, so answer in plain words:\n{tools}"
SCHEMA_INSTRUCTION = "Reply with JSON that fits this schema:\n{schema}"


@dataclass(frozen=True)
class Approach:
    """One way to put a conversation to the template."""

    instruction: str | None  # describes the tools; None leaves that to the template
    calls: str  # "objects", "strings", "one a turn" or "text"
    roles: Callable[[Messages], Messages]


class ChatTemplate:
    def __init__(
        self,
        source: str | None,
        vocabulary: Vocabulary,
        response_template: Mapping[str, Any] | None = None,
    ) -> None:
        self._vocabulary = vocabulary
        self._variables = dict(vocabulary.named_tokens)
        # The plain template has no end-of-turn token: the reply ends where the next turn begins.
        self.stops: Sequence[str] = () if source else ("\nUser:", "\nSystem:")
        if source is None:
            source = (files("templates") / "plain_chat.jinja").read_text(encoding="utf-8")
            self._variables["start"] = vocabulary.decode(vocabulary.encode("", framed=True))
        self.source = source
        self.format = find_format(source, response_template)
        self._template = compile_template(source)

    def prompt(self, conversation: Conversation) -> Prompt:
        variables = self._variables_for(conversation)
        tools = self._protected([tool.declaration() for tool in conversation.expected.tools])
        messages = _with_result_names([self._protected_message(m) for m in conversation.messages])
        if (shape := conversation.expected.shape) and shape.kind == "json":
            shown = SCHEMA_INSTRUCTION.format(schema=to_json(self._protected(shape.value)))
            messages = rewrites.with_system_text(messages, shown)
        may_call = conversation.expected.calling != "none"
        approach = self._approach(
            self._approaches(messages, tools, may_call), messages, tools, variables
        )

        def render(turns: Messages, cue: bool) -> str:
            return self._render(approach, turns, tools, variables, cue=cue)

        if conversation.ending == "continue":
            text = _left_open(messages, render)
            reasoning = self._reasoning_after(text[-len(messages[-1].content) - 32 :])
            return Prompt(
                self._vocabulary.encode(text), reasoning="open" if reasoning == "open" else "over"
            )
        history = render(messages, False)
        if conversation.ending == "none":
            return Prompt(self._vocabulary.encode(history))
        text = render(messages, True)
        cue = text[len(history) :] or text[-32:]  # some templates always end with the cue
        return Prompt(
            self._vocabulary.encode(text),
            starts_text=True,
            cue_length=len(self._vocabulary.encode(cue)) + 1,
            reasoning=self._reasoning_after(cue),
        )

    def _approach(
        self,
        approaches: Iterator[Approach],
        messages: Messages,
        tools: list[Any],
        variables: Mapping[str, Any],
    ) -> Approach:
        skeleton, marks = _marked(messages)
        names = [f"stateroom{index}tool" for index in range(len(tools))]
        tools = [
            t | {"function": t["function"] | {"name": n}} for t, n in zip(tools, names, strict=True)
        ]
        objection = None
        for approach in approaches:
            try:
                text = self._render(approach, skeleton, tools, variables, cue=True)
            except RequestError as fault:
                objection = objection or fault
                continue
            # A name in quotes like these is Python's own print of an object, which is not JSON.
            if all(mark in text for mark in marks + names) and f"{{'{_KEY}'" not in text:
                return approach
        raise objection or RequestError("This model's chat template drops messages.", "messages")

    def _approaches(
        self, messages: Messages, tools: list[Any], may_call: bool
    ) -> Iterator[Approach]:
        native, calls = self.format.calls.native, ["text"]
        if native and any(message.calls or message.role == "tool" for message in messages):
            whole = all(as_object(c.arguments) is not None for m in messages for c in m.calls)
            calls = [*(["objects", "strings", "one a turn"] if whole else []), "text"]
        example = self.format.calls.write([("tool_name", '{"argument_name": "value"}')])
        described = (
            self.format.calls.instruction.replace("{example}", example) if may_call else NO_CALLS
        )
        instructions = [None, described] if native and tools else [described]
        return (Approach(*way) for way in product(instructions, calls, rewrites.ROLE_REWRITES))

    def _render(
        self,
        approach: Approach,
        messages: Messages,
        tools: list[Any],
        variables: Mapping[str, Any],
        *,
        cue: bool,
    ) -> str:
        form = self.format.calls
        if approach.calls == "text":
            messages = rewrites.calls_as_text(messages, form)
        elif approach.calls == "one a turn":
            messages = rewrites.one_call_a_turn(messages)
        if tools and approach.instruction:
            messages = rewrites.with_system_text(
                messages, approach.instruction.replace("{tools}", to_json(tools))
            )
        elif tools and form.tools_key:
            messages = rewrites.with_system_text(messages, "You can call these tools.")
        turns = [_as_mapping(m, approach.calls == "strings") for m in approach.roles(messages)]
        if tools and not approach.instruction and form.tools_key:
            turns[0][form.tools_key] = to_json([tool["function"] for tool in tools])

        given = None if approach.instruction else tools
        fixed = {"messages": turns, "tools": given, "add_generation_prompt": cue}
        try:
            return self._template.render(
                {"documents": None, **variables, **self._variables, **fixed}
            )
        except Exception as fault:  # a template is a program, and can raise anything
            raise RequestError(
                f"This model's chat template rejects the messages: {fault}", "messages"
            ) from fault

    def _variables_for(self, conversation: Conversation) -> dict[str, Any]:
        given, effort = conversation.template_variables, conversation.reasoning_effort
        if reserved := sorted(given.keys() & (RESERVED_VARIABLES | self._variables.keys())):
            raise RequestError(
                f"The server sets the template variable {quoted(reserved[0])} itself.",
                "chat_template_kwargs",
            )
        switches = (
            {"reasoning_effort": effort, "enable_thinking": effort != "none"} if effort else {}
        )
        return {**switches, **self._protected(given)}

    def _reasoning_after(self, cue: str) -> Reasoning:
        marks = self.format.reasoning
        opened, closed = cue.rfind(marks.open), cue.rfind(marks.close)
        if opened > closed:
            return "open"
        return "over" if opened >= 0 else "possible"

    def _protected_message(self, message: Message) -> Message:
        def protected_call(call: ToolCall) -> ToolCall:
            # The arguments are read first, since JSON's escapes could hide a special token.
            values = as_object(call.arguments)
            arguments = (
                self._protected(call.arguments)
                if values is None
                else to_json(self._protected(values))
            )
            return ToolCall(call.id, self._protected(call.name), arguments)

        texts = {
            name: self._protected(getattr(message, name))
            for name in ("content", "name", "reasoning")
        }
        return replace(message, **texts, calls=list(map(protected_call, message.calls)))

    def _protected(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._vocabulary.protect(value)
        if isinstance(value, Mapping):
            return {self._protected(key): self._protected(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._protected(item) for item in value]
        return value


_KEY = "stateroom_key"


def _marked(messages: Messages) -> tuple[list[Message], list[str]]:
    marks: list[str] = []

    def mark() -> str:
        marks.append(f"stateroom{len(marks)}mark")
        return marks[-1]

    def marked(message: Message) -> Message:
        calls = [
            replace(call, name=mark(), arguments=to_json({_KEY: mark()})) for call in message.calls
        ]
        content = mark() if message.content else ""
        return replace(
            message, content=content, calls=calls, reasoning=message.reasoning and "thought"
        )

    return list(map(marked, messages)), marks


def _with_result_names(messages: Messages) -> Messages:
    names = {call.id: call.name for message in messages for call in message.calls}
    return [replace(m, name=m.name or names.get(m.call_id)) if m.call_id else m for m in messages]


def _left_open(messages: Messages, render: Callable[[Messages, bool], str]) -> str:
    """Renders up to the end of the last message's content, without what closes the turn."""
    end = secrets.token_hex(8)
    marked = replace(messages[-1], content=f"{messages[-1].content}{end} ")
    text, found, rest = render([*messages[:-1], marked], False).partition(end)
    if not found or messages[-1].calls:
        raise RequestError("The last message cannot be continued.", "messages")
    return text if rest.startswith(" ") else text.rstrip()  # trim if the template does


def _as_mapping(message: Message, string_arguments: bool) -> dict[str, Any]:
    def call(made: ToolCall) -> dict[str, Any]:
        arguments = made.arguments if string_arguments else as_object(made.arguments)
        function = {"name": made.name, "arguments": arguments}
        return {"id": _short_id(made.id), "type": "function", "function": function}

    optional = {
        "name": message.name,
        "tool_calls": list(map(call, message.calls)),
        "tool_call_id": message.call_id and _short_id(message.call_id),
        "reasoning_content": message.reasoning,
        "thinking": message.reasoning,
    }
    return {
        "role": message.role,
        "content": message.content,
        **{k: v for k, v in optional.items() if v},
    }


def _short_id(call_id: str) -> str:
    """Mistral's templates insist on nine letters or digits."""
    return hashlib.sha256(call_id.encode()).hexdigest()[:9]
