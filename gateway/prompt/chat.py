"""A conversation, through the model's chat template, to token ids.

Only the template can write a special token: all that came from the client stays text. And none
of it is lost. What a template drops depends on the whole conversation, so each one is first
rendered with a placeholder for every text, and rewritten until all the placeholders appear.
"""

import copy
import secrets
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from importlib.resources import files
from itertools import product
from typing import Any, get_args

from backends.protocol import Vision
from gateway.cancellation import CheckWanted, always_wanted
from gateway.errors import RequestError, quoted
from gateway.prompt import rewrites
from gateway.prompt.arguments import argument_warnings, arguments_as_object
from gateway.prompt.clock import TemplateClock
from gateway.prompt.definitions import drops_definitions, with_definitions_inlined
from gateway.prompt.derive.efforts import Efforts
from gateway.prompt.derive.reply_format import derive_format
from gateway.prompt.derive.samples import Samples
from gateway.prompt.pictures import MarkedPictures, picture_tokens
from gateway.prompt.placeholders import Probe
from gateway.prompt.preamble import Preamble
from gateway.prompt.prompt import MARK, Conversation, Message, Prompt, Role, ToolCall
from gateway.prompt.results import with_results_linked, with_results_paired
from gateway.prompt.rewrites import Messages
from gateway.prompt.sandbox import compile_template
from gateway.prompt.system_prefix import system_prefix_end, tokens_before
from gateway.prompt.text_before_calls import with_text_before_calls, writes_text_after_results
from gateway.prompt.turns import CallStyle, Turn, as_turn, with_text_as_part
from gateway.reply.constraints import Reasoning, Tool, ToolDeclaration
from gateway.reply.formats import to_json
from gateway.vocabulary import Vocabulary

RESERVED_VARIABLES = frozenset({"messages", "tools", "add_generation_prompt", "strftime_now"})
NO_CALLS = "These tools cannot be called now, so answer in plain words:\n{tools}"
SCHEMA_INSTRUCTION = "Reply with JSON that fits this schema:\n{schema}"
DROPS_MESSAGES = "This model's chat template drops messages."

_GENERATION_PROMPT_CHARACTERS = 32  # enough to hold a tag that opens reasoning


@dataclass(frozen=True)
class RenderOptions:
    tool_instruction: str | None  # None lets the template describe the tools
    call_style: CallStyle  # how earlier tool calls are given to the template
    repairs_history: bool
    rewrite_roles: Callable[[Messages], Messages]
    picture_roles: Collection[Role]  # theirs are given as parts, and other pictures within the text


class TemplateRejectedError(RequestError):
    """The template raised. It may yet take the conversation in another form."""


class ChatTemplate:
    def __init__(
        self,
        source: str | None,
        vocabulary: Vocabulary,
        response_template: Mapping[str, Any] | None = None,
        preamble: Preamble | None = None,
    ) -> None:
        self._vocabulary = vocabulary
        self._preamble = preamble or Preamble()
        self._vision: Vision | None = None
        self._token_variables = dict(vocabulary.named_tokens)
        self.is_plain = source is None  # the model has no template of its own
        # The plain template has no end-of-turn token: the reply ends where the next turn begins.
        self.stops: Sequence[str] = () if source else ("\nUser:", "\nSystem:")
        if source is None:
            source = (files("templates") / "plain_chat.jinja").read_text(encoding="utf-8")
            self._token_variables["start"] = vocabulary.decode(
                vocabulary.encode("", add_special_tokens=True)
            )
        self.source = source
        self._template = compile_template(source)

        samples = Samples(self._template, self._token_variables)
        declared = (response_template or {}).get("fields", {})
        derived = derive_format(source, samples, vocabulary, declared)
        self.format = derived.format
        self.end_ids = derived.end_ids
        self._efforts = Efforts(source, samples, self.format.reasoning.efforts)
        self._needs_reasoning_field = samples.needs_reasoning_field
        self._needs_parts = samples.needs_parts
        self._drops_definitions = drops_definitions(samples)
        has_own_marks = bool(self.format.text.before_calls)
        self._misplaces_text_before_calls = has_own_marks or writes_text_after_results(samples)

    def with_vision(self, vision: Vision | None) -> "ChatTemplate":
        if vision is None:
            return self
        template = copy.copy(self)
        template._vision = vision
        reserved = picture_tokens(vision, self._vocabulary)
        template._vocabulary = self._vocabulary.with_reserved(reserved)
        return template

    def prompt(
        self,
        conversation: Conversation,
        check_text: Callable[[str], None] | None = None,
        check_wanted: CheckWanted = always_wanted,
    ) -> Prompt:
        """`check_text` may refuse the rendered text before it is tokenized."""
        clock = TemplateClock(conversation.template_date)
        variables = self._template_variables(conversation) | {"strftime_now": clock.strftime}
        whole = self._preamble.before(conversation)
        prompt = self._prompt(whole, variables, check_text, check_wanted)
        warnings = argument_warnings(conversation.messages)
        return replace(prompt, template_date=clock.reading(), warnings=warnings)

    def _prompt(
        self,
        conversation: Conversation,
        variables: Mapping[str, Any],
        check_text: Callable[[str], None] | None,
        check_wanted: CheckWanted,
    ) -> Prompt:
        constraints = conversation.constraints
        tools = self._declarations(constraints.tools)
        given = with_results_linked([self._protected_message(m) for m in conversation.messages])
        messages = given
        if constraints.output_format and constraints.output_format.kind == "json":
            schema = to_json(self._protected(constraints.output_format.value))
            messages = rewrites.with_system_text(given, SCHEMA_INSTRUCTION.format(schema=schema))
        pictures = MarkedPictures(conversation.messages, self._vision)
        candidates = self._candidate_options(
            messages, tools, pictures, may_call=constraints.tool_choice != "none"
        )
        probe = Probe(messages, tools, pictures, is_continued=conversation.ending == "continue")
        first_rejection = None
        for options in candidates:
            check_wanted()
            render = partial(self._render, options, variables, pictures)
            try:
                if probe.is_whole_in(render(probe.tools, probe.messages, generation_prompt=True)):
                    return self._encoded(
                        conversation, given, messages, pictures, partial(render, tools), check_text
                    )
            except TemplateRejectedError as rejection:
                if not options.picture_roles:  # one that is only of the parts would mislead
                    first_rejection = first_rejection or rejection
        raise first_rejection or RequestError(DROPS_MESSAGES, "messages")

    def _encoded(
        self,
        conversation: Conversation,
        given: Messages,
        messages: Messages,
        pictures: MarkedPictures,
        render: Callable[..., str],
        check_text: Callable[[str], None] | None,
    ) -> Prompt:
        """`messages` are the `given` ones, with the instruction for a format if there is one."""

        def render_expanded(turns: Messages) -> str:
            return pictures.expanded(render(turns))

        def encode(marked: str) -> Prompt:
            if check_text:
                check_text(marked)
            text = pictures.expanded(marked)
            ids, offsets = self._vocabulary.encode_with_offsets(text, add_special_tokens=False)
            has_tools = bool(conversation.constraints.tools)
            system_end = system_prefix_end(text, given, render_expanded, has_tools=has_tools)
            placed = pictures.placed(marked, ids, offsets, self._vocabulary)
            return Prompt(ids, system_length=tokens_before(system_end, offsets), pictures=placed)

        if conversation.ending == "continue":
            text = _with_last_turn_open(messages, render)
            last_turn = text[-len(messages[-1].content) - _GENERATION_PROMPT_CHARACTERS :]
            is_reasoning = self._reasoning_after(last_turn) == "open"
            return replace(encode(text), reasoning="open" if is_reasoning else "answering")

        history = render(messages)
        if conversation.ending == "none":
            return encode(history)

        text = render(messages, generation_prompt=True)
        generation_prompt = text[len(history) :]
        if not generation_prompt or not text.startswith(history):
            # Some templates write it whether or not they are asked to, or another ending if not.
            ending = pictures.expanded(_after_last_text(text, messages))
            generation_prompt = ending[-_GENERATION_PROMPT_CHARACTERS:]
        return replace(
            encode(text),
            strip_leading_space=True,
            generation_prompt_length=len(self._vocabulary.encode(generation_prompt)) + 1,
            reasoning=self._reasoning_after(generation_prompt),
        )

    def _declarations(self, tools: Sequence[Tool]) -> list[ToolDeclaration]:
        if self._drops_definitions:
            tools = with_definitions_inlined(tools)
        return [self._protected(tool.declaration()) for tool in tools]

    def _candidate_options(
        self,
        messages: Messages,
        tools: list[ToolDeclaration],
        pictures: MarkedPictures,
        *,
        may_call: bool,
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

        has_calls = any(message.calls or message.role == "tool" for message in messages)
        call_styles: list[CallStyle] = ["text"]
        if call_format.native and has_calls:
            call_styles = list(get_args(CallStyle))

        repairs = [False] if _repaired(messages) == messages else [False, True]

        for choices in product(
            instructions, call_styles, repairs, rewrites.ROLE_REWRITES, pictures.role_choices()
        ):
            yield RenderOptions(*choices)

    def _render(
        self,
        options: RenderOptions,
        variables: Mapping[str, Any],
        pictures: MarkedPictures,
        tools: list[ToolDeclaration],
        messages: Messages,
        *,
        generation_prompt: bool = False,
    ) -> str:
        if options.repairs_history:
            messages = _repaired(messages)
        context = {
            "documents": None,
            **variables,
            **self._token_variables,
            "tools": None if options.tool_instruction else tools,
            "add_generation_prompt": generation_prompt,
        }

        def render(given: Messages) -> str:
            turns = self._template_messages(options, given, tools)
            turns, marks = pictures.as_parts(turns, options.picture_roles)
            if self._needs_parts:
                turns = [with_text_as_part(turn) for turn in turns]
            text = pictures.with_marks(self._run(context | {"messages": turns}), marks)
            if text is None:
                raise TemplateRejectedError(DROPS_MESSAGES, "messages")
            return text

        if self._misplaces_text_before_calls and options.call_style != "text":
            return with_text_before_calls(messages, self.format, render)
        return render(messages)

    def _run(self, context: Mapping[str, Any]) -> str:
        try:
            text = self._template.render(context)
        except Exception as error:  # a template is a program, and can raise anything
            raise TemplateRejectedError(
                f"This model's chat template rejects the messages: {error}", "messages"
            ) from error
        return self._vocabulary.unescape_guards(text)

    def _template_messages(
        self, options: RenderOptions, messages: Messages, tools: list[ToolDeclaration]
    ) -> list[Turn]:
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

        turns = [
            as_turn(message, options.call_style, self._needs_reasoning_field)
            for message in options.rewrite_roles(messages)
        ]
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
            variables = self._efforts.variables(effort)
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
        arguments = to_json(self._protected(arguments_as_object(call.arguments)))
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


def _repaired(messages: Messages) -> Messages:
    return with_results_paired(rewrites.without_empty_replies(messages))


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


def _after_last_text(text: str, messages: Messages) -> str:
    """So that a tag which the client wrote is not taken for the template's."""
    content = MARK.split(messages[-1].content)[-1].strip()
    # The content may also occur in what the template writes after it, as a lone ">" does.
    start = text.find(content, max(len(text) - len(content) - _GENERATION_PROMPT_CHARACTERS, 0))
    return text[start + len(content) :] if start >= 0 else text
