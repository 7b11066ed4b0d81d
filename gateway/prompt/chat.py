"""A conversation, through the model's chat template, to token ids.

Only the template can write a special token: all that came from the client stays text. And none
of it is lost. What a template drops depends on the whole conversation, so each one is first
rendered with a placeholder for every text, and rewritten until all the placeholders appear.
"""

import hashlib
import secrets
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from importlib.resources import files
from itertools import product
from typing import Any, Literal

from gateway.errors import RequestError, quoted
from gateway.prompt import rewrites
from gateway.prompt.prompt import Conversation, Message, Prompt, ToolCall
from gateway.prompt.rewrites import Messages
from gateway.prompt.sandbox import compile_template
from gateway.prompt.system_prefix import system_prefix_end, tokens_before
from gateway.reply.constraints import Reasoning
from gateway.reply.formats import as_object, find_format, to_json
from gateway.vocabulary import Vocabulary

RESERVED_VARIABLES = frozenset({"messages", "tools", "add_generation_prompt"})
NO_CALLS = "These tools cannot be called now, so answer in plain words:\n{tools}"
SCHEMA_INSTRUCTION = "Reply with JSON that fits this schema:\n{schema}"

_PLACEHOLDER_KEY = "stateroom_key"
_GENERATION_PROMPT_CHARACTERS = 32  # enough to hold a tag that opens reasoning

ToolDeclaration = dict[str, Any]
CallStyle = Literal["object arguments", "string arguments", "one call a turn", "text"]


@dataclass(frozen=True)
class RenderOptions:
    tool_instruction: str | None  # None lets the template describe the tools
    call_style: CallStyle  # how earlier tool calls are given to the template
    rewrite_roles: Callable[[Messages], Messages]


class ChatTemplate:
    def __init__(
        self,
        source: str | None,
        vocabulary: Vocabulary,
        response_template: Mapping[str, Any] | None = None,
    ) -> None:
        self._vocabulary = vocabulary
        self._token_variables = dict(vocabulary.named_tokens)
        # The plain template has no end-of-turn token: the reply ends where the next turn begins.
        self.stops: Sequence[str] = () if source else ("\nUser:", "\nSystem:")
        if source is None:
            source = (files("templates") / "plain_chat.jinja").read_text(encoding="utf-8")
            self._token_variables["start"] = vocabulary.decode(
                vocabulary.encode("", add_special_tokens=True)
            )
        self.source = source
        self.format = find_format(source, response_template)
        self._template = compile_template(source)

    def prompt(self, conversation: Conversation) -> Prompt:
        constraints = conversation.constraints
        variables = self._template_variables(conversation)
        tools = self._protected([tool.declaration() for tool in constraints.tools])
        given = _with_result_names([self._protected_message(m) for m in conversation.messages])
        messages = given
        if constraints.output_format and constraints.output_format.kind == "json":
            schema = to_json(self._protected(constraints.output_format.value))
            messages = rewrites.with_system_text(given, SCHEMA_INSTRUCTION.format(schema=schema))
        candidates = self._candidate_options(
            messages, tools, may_call=constraints.tool_choice != "none"
        )
        options = self._first_lossless(candidates, messages, tools, variables)

        def render(turns: Messages, *, generation_prompt: bool = False) -> str:
            return self._render(options, turns, tools, variables, generation_prompt)

        def encode(text: str) -> Prompt:
            ids, offsets = self._vocabulary.encode_with_offsets(text, add_special_tokens=False)
            system_end = system_prefix_end(text, given, render, has_tools=bool(tools))
            return Prompt(ids, system_length=tokens_before(system_end, offsets))

        if conversation.ending == "continue":
            text = _with_last_turn_open(messages, render)
            last_turn = text[-len(messages[-1].content) - _GENERATION_PROMPT_CHARACTERS :]
            is_reasoning = self._reasoning_after(last_turn) == "open"
            return replace(encode(text), reasoning="open" if is_reasoning else "over")

        history = render(messages)
        if conversation.ending == "none":
            return encode(history)

        text = render(messages, generation_prompt=True)
        generation_prompt = text[len(history) :]
        if not generation_prompt:  # some templates write it whether or not they are asked to
            generation_prompt = text[-_GENERATION_PROMPT_CHARACTERS:]
        return replace(
            encode(text),
            strip_leading_space=True,
            generation_prompt_length=len(self._vocabulary.encode(generation_prompt)) + 1,
            reasoning=self._reasoning_after(generation_prompt),
        )

    def _candidate_options(
        self, messages: Messages, tools: list[ToolDeclaration], *, may_call: bool
    ) -> Iterator[RenderOptions]:
        """From the least change to the most."""
        call_format = self.format.calls

        instruction = NO_CALLS
        if may_call:
            example = call_format.write([("tool_name", '{"argument_name": "value"}')])
            instruction = call_format.instruction.replace("{example}", example)
        instructions: list[str | None] = [instruction]
        if call_format.native and tools:
            instructions = [None, instruction]

        calls = [call for message in messages for call in message.calls]
        has_results = any(message.role == "tool" for message in messages)
        arguments_parse = all(as_object(call.arguments) is not None for call in calls)
        call_styles: list[CallStyle] = ["text"]
        if call_format.native and (calls or has_results) and arguments_parse:
            call_styles = ["object arguments", "string arguments", "one call a turn", "text"]

        for choices in product(instructions, call_styles, rewrites.ROLE_REWRITES):
            yield RenderOptions(*choices)

    def _first_lossless(
        self,
        candidates: Iterator[RenderOptions],
        messages: Messages,
        tools: list[ToolDeclaration],
        variables: Mapping[str, Any],
    ) -> RenderOptions:
        probe_messages, probe_tools, placeholders = _with_placeholders(messages, tools)
        first_error = None
        for options in candidates:
            try:
                text = self._render(
                    options, probe_messages, probe_tools, variables, generation_prompt=True
                )
            except RequestError as error:
                first_error = first_error or error
                continue
            keeps_all = all(placeholder in text for placeholder in placeholders)
            # Single quotes mean that the arguments were printed as a Python dict, not as JSON.
            prints_python = f"{{'{_PLACEHOLDER_KEY}'" in text
            if keeps_all and not prints_python:
                return options
        if first_error:
            raise first_error
        raise RequestError("This model's chat template drops messages.", "messages")

    def _render(
        self,
        options: RenderOptions,
        messages: Messages,
        tools: list[ToolDeclaration],
        variables: Mapping[str, Any],
        generation_prompt: bool,
    ) -> str:
        context = {
            "documents": None,
            **variables,
            **self._token_variables,
            "messages": self._template_messages(options, messages, tools),
            "tools": None if options.tool_instruction else tools,
            "add_generation_prompt": generation_prompt,
        }
        try:
            text = self._template.render(context)
        except Exception as error:  # a template is a program, and can raise anything
            raise RequestError(
                f"This model's chat template rejects the messages: {error}", "messages"
            ) from error
        return self._vocabulary.unescape_guards(text)

    def _template_messages(
        self, options: RenderOptions, messages: Messages, tools: list[ToolDeclaration]
    ) -> list[dict[str, Any]]:
        call_format = self.format.calls
        if options.call_style == "text":
            messages = rewrites.calls_as_text(messages, call_format)
        elif options.call_style == "one call a turn":
            messages = rewrites.one_call_a_turn(messages)

        tools_key = None
        if tools and options.tool_instruction:
            instruction = options.tool_instruction.replace("{tools}", to_json(tools))
            messages = rewrites.with_system_text(messages, instruction)
        elif tools and call_format.tools_key:
            tools_key = call_format.tools_key
            messages = rewrites.with_system_text(messages, "You can call these tools.")

        turns = [_as_dict(m, options.call_style) for m in options.rewrite_roles(messages)]
        if tools_key:
            turns[0][tools_key] = to_json([tool["function"] for tool in tools])
        return turns

    def _template_variables(self, conversation: Conversation) -> dict[str, Any]:
        given = conversation.template_variables
        reserved = given.keys() & (RESERVED_VARIABLES | self._token_variables.keys())
        if reserved:
            raise RequestError(
                f"The server sets the template variable {quoted(min(reserved))} itself.",
                "chat_template_kwargs",
            )
        variables: dict[str, Any] = {}
        if effort := conversation.reasoning_effort:
            variables["reasoning_effort"] = effort
            variables[self.format.reasoning.switch] = effort != "none"
        variables.update(self._protected(given))
        return variables

    def _reasoning_after(self, text: str) -> Reasoning:
        opened_at = text.rfind(self.format.reasoning.open)
        closed_at = text.rfind(self.format.reasoning.close)
        if opened_at < 0:
            return "possible"
        return "open" if opened_at > closed_at else "over"

    def _protected_message(self, message: Message) -> Message:
        return replace(
            message,
            content=self._protected(message.content),
            name=self._protected(message.name),
            reasoning=self._protected(message.reasoning),
            calls=[self._protected_call(call) for call in message.calls],
        )

    def _protected_call(self, call: ToolCall) -> ToolCall:
        # The arguments are parsed first, since JSON's escapes could hide a special token.
        values = as_object(call.arguments)
        if values is None:
            arguments = self._protected(call.arguments)
        else:
            arguments = to_json(self._protected(values))
        return ToolCall(call.id, self._protected(call.name), arguments)

    def _protected(self, value: Any) -> Any:
        """A JSON value in which no string can be encoded as a special token."""
        if isinstance(value, str):
            return self._vocabulary.escape_special_tokens(value)
        if isinstance(value, Mapping):
            return {self._protected(key): self._protected(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._protected(item) for item in value]
        return value


def _with_placeholders(
    messages: Messages, tools: list[ToolDeclaration]
) -> tuple[list[Message], list[ToolDeclaration], list[str]]:
    """The messages and tools with a placeholder for each text, and the placeholders."""
    placeholders: list[str] = []

    def placeholder() -> str:
        placeholders.append(f"stateroom{len(placeholders)}mark")
        return placeholders[-1]

    def probe_call(call: ToolCall) -> ToolCall:
        arguments = to_json({_PLACEHOLDER_KEY: placeholder()})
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


def _with_result_names(messages: Messages) -> Messages:
    """Some templates print the name of the tool that gave a result. Clients send only its id."""
    tool_names = {call.id: call.name for message in messages for call in message.calls}
    named = []
    for message in messages:
        if message.call_id and not message.name:
            message = replace(message, name=tool_names.get(message.call_id))
        named.append(message)
    return named


def _with_last_turn_open(messages: Messages, render: Callable[[Messages], str]) -> str:
    """Renders up to the end of the last message's content, without what closes the turn."""
    *earlier, last = messages
    sentinel = secrets.token_hex(8)
    rendered = render([*earlier, replace(last, content=f"{last.content}{sentinel} ")])
    text, found, rest = rendered.partition(sentinel)
    if not found or last.calls:
        raise RequestError("The last message cannot be continued.", "messages")
    template_trims = not rest.startswith(" ")
    return text.rstrip() if template_trims else text


def _as_dict(message: Message, call_style: CallStyle) -> dict[str, Any]:
    """A message as transformers gives it to a template."""
    fields: dict[str, Any] = {"role": message.role, "content": message.content}
    if message.name:
        fields["name"] = message.name
    if message.calls:
        fields["tool_calls"] = [_call_as_dict(call, call_style) for call in message.calls]
    if message.call_id:
        fields["tool_call_id"] = _short_id(message.call_id)
    if message.reasoning:
        fields["reasoning_content"] = message.reasoning
        fields["thinking"] = message.reasoning
    return fields


def _call_as_dict(call: ToolCall, call_style: CallStyle) -> dict[str, Any]:
    function: dict[str, Any] = {"name": call.name, "arguments": call.arguments}
    if call_style != "string arguments":
        function["arguments"] = as_object(call.arguments)
    return {"id": _short_id(call.id), "type": "function", "function": function}


def _short_id(call_id: str) -> str:
    """Mistral's templates insist on nine letters or digits."""
    return hashlib.sha256(call_id.encode()).hexdigest()[:9]
