"""One turn of a conversation, as all the chat dialects run it."""

from collections.abc import AsyncGenerator, Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal

from gateway.api.call import Call
from gateway.api.generation import SamplingFields
from gateway.api.limits import refuse_far_too_long
from gateway.catalog.model import Model
from gateway.engine.job import Delta, Job
from gateway.errors import RequestError, quoted
from gateway.prompt.prompt import Conversation
from gateway.reply.blocks import Blocks, Change
from gateway.reply.expectation import Expectation, Reasoning
from gateway.reply.parser import ReplyParser

Ending = Literal["stop", "stop_string", "length", "calls"]


@dataclass(frozen=True)
class Turn:
    model: Model
    job: Job
    expected: Expectation
    reasoning: Reasoning


def plan_turn(
    model: Model,
    fields: SamplingFields,
    conversation: Conversation,
    param: str,
    max_tokens: int | None,
    **options: Any,
) -> Turn:
    expected = conversation.expected
    _check(expected)
    if conversation.ending == "continue" and expected.shape:
        raise RequestError(
            "A format cannot be enforced on a continued message.", expected.shape.param
        )
    read = conversation.messages[-1:] if model.info.encoder_decoder else conversation.messages
    texts = (text for m in read for text in (m.content, *(call.arguments for call in m.calls)))
    refuse_far_too_long(model.vocabulary, model.context, " ".join(texts), param)
    prompt = model.template.prompt(conversation)
    job = fields.job(model, prompt, param, max_tokens, stops=model.template.stops, **options)
    marks = model.template.format.marks(with_calls=bool(expected.tools or expected.shape))
    job = replace(job, marks=frozenset(model.vocabulary.specials_in(marks)))
    job = fields.constrained(job, model.grammars.for_reply(expected, prompt.reasoning))
    return Turn(model, job, expected, prompt.reasoning)


def _check(expected: Expectation) -> None:
    names = [tool.name for tool in expected.tools]
    if len(set(names)) < len(names):
        raise RequestError("tools: two tools have the same name.", "tools")
    if unknown := set(expected.only or ()) - set(names):
        raise RequestError(f"tool_choice: {quoted(min(unknown))} is not in tools.", "tool_choice")
    if expected.calling == "required" and not expected.callable:
        raise RequestError("tool_choice asks for a call, but there are no tools.", "tool_choice")


class Answer:
    """One choice of a turn, as it arrives."""

    def __init__(self, turn: Turn) -> None:
        self._turn = turn
        self._parser = ReplyParser(turn.model.template.format, turn.expected, turn.reasoning)
        self.blocks = Blocks()
        self.ending: Ending | None = None
        self.stop: str | None = None
        self.tokens = self.reasoning_tokens = self.cached_tokens = 0

    def add(self, delta: Delta) -> Iterator[Change]:
        last = delta.finish is not None
        events = self._parser.add(delta.text, last=last)
        self.tokens += len(delta.tokens)
        self.cached_tokens += delta.cached_tokens
        if any(event.kind == "reasoning" for event in events):
            self.reasoning_tokens = self.tokens
        if delta.finish == "length":
            self.ending = "length"
        elif delta.stop is not None:
            self.ending, self.stop = "stop_string", delta.stop
        elif last:
            self.ending = (
                "calls" if self.blocks.calls or any(e.kind == "call" for e in events) else "stop"
            )
        return self.blocks.add(events, last=last)

    async def changes(self, call: Call) -> AsyncGenerator[Change]:
        async with call.deltas([self._turn.job]) as deltas:
            async for _, delta in deltas:
                for change in self.add(delta):
                    yield change
