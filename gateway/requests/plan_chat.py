"""A conversation: its jobs, and the parser that reads their text as a message's blocks."""

from collections.abc import Sequence
from dataclasses import replace

from backends.protocol import LoadError, Vision
from gateway.catalog.model import Model
from gateway.engine.job import Delta, Job
from gateway.errors import ModelUnavailableError, RequestError, quoted
from gateway.prompt.prompt import Conversation
from gateway.reply.blocks import Block, Blocks
from gateway.reply.parser import ReplyParser
from gateway.requests.chat_prompt import chat_prompt
from gateway.requests.delta_parser import DeltaParser, token_logprob
from gateway.requests.events import (
    BlockChange,
    BlockDelta,
    BlockEnded,
    BlockStarted,
    Event,
    FinishReason,
    MessageDelta,
    TokenLogprob,
)
from gateway.requests.jobs import JobBuilder
from gateway.requests.request import GenerationRequest, Input
from gateway.requests.usage import Usage

CUT_CALL = "A stop string or stop token ended the reply within a tool call, which is incomplete."


def plan_chat(
    conversation: Conversation, request: GenerationRequest[Input], model: Model, builder: JobBuilder
) -> tuple[list[Job], DeltaParser]:
    check_consistent(conversation)
    _check_languages(conversation, model)
    prompt = chat_prompt(conversation, model, request.input_param, builder.check_wanted)
    builder.check_wanted()

    constraints = conversation.constraints
    reply_format = model.template.format
    tags = reply_format.tags(with_calls=bool(constraints.tools or constraints.output_format))
    visible_special_ids = frozenset(model.vocabulary.specials_in(tags))
    job = builder.job(prompt, request.max_tokens, visible_special_ids=visible_special_ids)
    grammar = model.grammars.for_reply(constraints, prompt.reasoning, builder.check_wanted)
    builder.warnings += grammar.warnings
    jobs = builder.choices(job, grammar.matcher)
    if model.vision and prompt.pictures:  # last, so that a refused request loads no tower
        _load_tower(model.vision, model.name)

    parsers = [
        ReplyParser(reply_format, constraints, prompt.reasoning, grammar.arguments) for _ in jobs
    ]
    with_logprobs = request.top_logprobs is not None
    return jobs, MessageParser(parsers, builder.warnings, with_logprobs=with_logprobs)


def check_consistent(conversation: Conversation) -> None:
    constraints = conversation.constraints
    names = [tool.name for tool in constraints.tools]
    if len(set(names)) < len(names):
        raise RequestError("tools: two tools have the same name.", "tools")
    if unknown := set(constraints.allowed_names or ()) - set(names):
        raise RequestError(f"tool_choice: {quoted(min(unknown))} is not in tools.", "tool_choice")
    if constraints.tool_choice == "required" and not constraints.allowed_tools:
        raise RequestError("tool_choice asks for a call, but there are no tools.", "tool_choice")
    if conversation.ending == "continue" and constraints.output_format:
        raise RequestError(
            "A format cannot be enforced on a continued message.", constraints.output_format.param
        )


def _check_languages(conversation: Conversation, model: Model) -> None:
    given = any(message.languages for message in conversation.messages)
    if given and not (model.translation and model.translation.in_template):
        problem = f"{model.name} takes no source_lang_code or target_lang_code; use /translate."
        raise RequestError(problem, "messages")


def _load_tower(vision: Vision, model_name: str) -> None:
    try:
        vision.load()
    except LoadError as fault:
        raise ModelUnavailableError(f"{model_name} cannot take pictures: {fault}") from None


class MessageParser(DeltaParser):
    def __init__(
        self, parsers: Sequence[ReplyParser], warnings: list[str], *, with_logprobs: bool
    ) -> None:
        self._parsers = parsers
        self._warnings = warnings
        self._with_logprobs = with_logprobs
        self._blocks = [Blocks() for _ in parsers]
        # `Blocks` goes on writing to its open block, so events hold a copy from its start.
        self._started_blocks: dict[int, Block] = {}

    def parse(self, job_index: int, delta: Delta, usage: Usage) -> Event:
        is_last = delta.finish is not None
        pieces = self._parsers[job_index].add(delta.text, last=is_last)
        changes: list[BlockChange] = []
        for change, block, text in self._blocks[job_index].add(pieces, last=is_last):
            if change == "grow":
                changes.append(BlockDelta(self._started_blocks[job_index], text))
                if block.kind == "reasoning":
                    usage.count_as_reasoning(job_index)
            elif change == "open":
                self._started_blocks[job_index] = replace(block)
                changes.append(BlockStarted(self._started_blocks[job_index]))
            else:
                changes.append(BlockEnded(block))

        logprobs: Sequence[TokenLogprob] = ()
        if self._with_logprobs:
            shown = (token for token in delta.tokens if not token.ends_reply)
            logprobs = [token_logprob(token.sampled, token.offset) for token in shown]
        if not is_last:
            return MessageDelta(job_index, changes, logprobs, None, None)
        if delta.finish == "length":
            return MessageDelta(job_index, changes, logprobs, "length", None)
        if self._parsers[job_index].is_within_call:
            # Only this reason tells a client of any dialect not to run the call.
            if CUT_CALL not in self._warnings:
                self._warnings.append(CUT_CALL)
            return MessageDelta(job_index, changes, logprobs, "length", None)
        reason = self._reason_for_stop(job_index, delta)
        return MessageDelta(job_index, changes, logprobs, reason, delta.stop)

    def final_events(self) -> Sequence[Event]:
        return ()

    def _reason_for_stop(self, job_index: int, delta: Delta) -> FinishReason:
        if delta.stop is not None:
            return "stop_string"
        if self._blocks[job_index].calls:
            return "tool_calls"
        return "stop"
