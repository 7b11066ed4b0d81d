"""A reply of /api/chat or /api/generate, whole or as lines.

A whole reply has the same shape as a line. The last line adds the reason, counts and durations.
"""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

from gateway.dialects.ollama.decode import OllamaReplyBody
from gateway.dialects.ollama.errors import ollama_error
from gateway.dialects.ollama.times import nanoseconds, timestamp
from gateway.dialects.ollama.turns import encode_turns
from gateway.dialects.ollama.warnings import dropped_messages, log_warnings, unmet_fields
from gateway.dialects.shared.errors import Fault
from gateway.dialects.shared.schema import JsonObject
from gateway.dialects.shared.stream_encoder import Framing
from gateway.dialects.shared.template_date import template_date_field
from gateway.dialects.shared.warnings import warnings_field
from gateway.errors import quoted
from gateway.prompt.prompt import Conversation, Message
from gateway.reply.blocks import Block
from gateway.reply.formats import as_object
from gateway.requests.events import (
    BlockDelta,
    BlockEnded,
    Event,
    FinishReason,
    MessageDelta,
    TextDelta,
    TokenLogprob,
)
from gateway.requests.joined_reply import JoinedReply
from gateway.requests.plan import Plan
from gateway.requests.request import Input
from gateway.requests.timings import Timings
from gateway.requests.truncation import without


class ReplyEncoder(ABC):
    """Encodes one reply, once."""

    framing = Framing.NDJSON
    _plan: Plan[Input]  # from `start` on

    def __init__(self, body: OllamaReplyBody, model_name: str, timings: Timings) -> None:
        self._body = body
        self._model_name = model_name
        self._timings = timings
        self._finish: FinishReason | None = None
        self._answer_pieces: list[str] = []
        self._tool_names = body.tool_names()
        self._call_count = 0
        self._warnings: list[str] = []

    def without_reply(self, done_reason: str) -> JsonObject:
        line = self._line() | {"done": True, "done_reason": done_reason}
        # A request also seems empty if it has the other route's field for its text.
        if warnings := self._body.unknown_name_warnings():
            line["warnings"] = warnings
            log_warnings(line)
        return line

    def whole(self, plan: Plan[Input], reply: JoinedReply) -> JsonObject:
        self.start(plan)
        if reply.texts:
            line = self._text_line(reply.texts[0])
        else:
            message = reply.messages[0]
            self._finish = message.finish
            content = "".join(block.text for block in message.blocks if block.kind == "content")
            thinking = "".join(block.text for block in message.blocks if block.kind == "reasoning")
            self._answer_pieces.append(content)
            line = self._line(content, thinking, self._calls(message.blocks), message.logprobs)
        return line | self._ending()

    def keep_alive(self) -> list[JsonObject]:
        return [self._line()]

    def start(self, plan: Plan[Input]) -> list[JsonObject]:
        self._plan = plan
        return []

    def encode(self, event: Event) -> list[JsonObject]:
        if isinstance(event, MessageDelta):
            return self._message_lines(event)
        if isinstance(event, TextDelta):
            line = self._text_line(event)
            if event.text or event.logprobs:
                return [line]
        return []

    def end(self) -> list[JsonObject]:
        return [self._line() | self._ending()]

    def fail(self, fault: Fault) -> list[JsonObject]:
        return [ollama_error(fault)]

    @abstractmethod
    def _said(self, content: str, thinking: str, calls: Sequence[JsonObject]) -> JsonObject:
        """The fields in which this route gives what the model said."""

    def _text_line(self, delta: TextDelta) -> JsonObject:
        self._finish = delta.finish
        return self._line(delta.text, logprobs=delta.logprobs)

    def _message_lines(self, delta: MessageDelta) -> list[JsonObject]:
        """Each change has a line of its own, since some clients read only one call of a line."""
        self._finish = delta.finish
        lines = []
        for change in delta.changes:
            if isinstance(change, BlockDelta) and change.block.kind == "content":
                self._answer_pieces.append(change.text)
                lines.append(self._line(content=change.text))
            elif isinstance(change, BlockDelta) and change.block.kind == "reasoning":
                lines.append(self._line(thinking=change.text))
            elif isinstance(change, BlockEnded) and (calls := self._calls([change.block])):
                lines.append(self._line(calls=calls))
        if delta.logprobs:
            lines = lines or [self._line()]
            lines[0]["logprobs"] = self._logprobs(delta.logprobs)
        return lines

    def _calls(self, blocks: Sequence[Block]) -> list[JsonObject]:
        """A client runs every call that it gets, so one that was cut off is not sent."""
        calls: list[JsonObject] = []
        for block in blocks:
            if block.kind != "call":
                continue
            name = self._tool_names.get(block.name, block.name)
            arguments = as_object(block.text) if block.text else None
            if arguments is None:
                self._warnings.append(f"A call of {quoted(name)} was cut off, and is left out.")
                continue
            function = {"index": self._call_count, "name": name, "arguments": arguments}
            calls.append({"id": f"call_{block.id}", "function": function})
            self._call_count += 1
        return calls

    def _line(
        self,
        content: str = "",
        thinking: str = "",
        calls: Sequence[JsonObject] = (),
        logprobs: Sequence[TokenLogprob] = (),
    ) -> JsonObject:
        line = {
            "model": self._model_name,
            "created_at": timestamp(time.time()),
            **self._said(content, thinking, calls),
            "done": False,
        }
        if logprobs:
            line["logprobs"] = self._logprobs(logprobs)
        return line

    def _logprobs(self, logprobs: Sequence[TokenLogprob]) -> Iterator[JsonObject]:
        for chosen in logprobs:
            entry = self._token(chosen.token, chosen.logprob)
            if chosen.alternatives:
                entry["top_logprobs"] = [self._token(*other) for other in chosen.alternatives]
            yield entry

    def _token(self, token: int, logprob: float | None) -> JsonObject:
        piece = self._plan.model.vocabulary.piece(token)
        return {"token": piece.decode(errors="replace"), "logprob": logprob, "bytes": list(piece)}

    def _ending(self) -> JsonObject:
        usage = self._plan.usage
        timings = self._timings
        ending: JsonObject = {
            "done": True,
            "done_reason": "length" if self._finish == "length" else "stop",
            "total_duration": nanoseconds(timings.total),
            "load_duration": nanoseconds(timings.load),
            "prompt_eval_count": usage.prompt_tokens,
            "prompt_eval_duration": nanoseconds(timings.prompt),
            "eval_count": usage.generated_tokens,
            "eval_duration": nanoseconds(timings.generation),
        }
        if self._plan.replay_seed is not None:
            ending["seed"] = self._plan.replay_seed
        warnings = [
            *dropped_messages(self._plan),
            *unmet_fields(self._body, self._plan),
            *self._warnings,
        ]
        ending |= template_date_field(self._plan) | warnings_field(self._plan, warnings)
        log_warnings(ending)
        return ending


class ChatEncoder(ReplyEncoder):
    def _said(self, content: str, thinking: str, calls: Sequence[JsonObject]) -> JsonObject:
        message: JsonObject = {"role": "assistant", "content": content}
        if thinking:
            message["thinking"] = thinking
        if calls:
            message["tool_calls"] = calls
        return {"message": message}


class GenerateEncoder(ReplyEncoder):
    def _said(self, content: str, thinking: str, calls: Sequence[JsonObject]) -> JsonObject:
        said: JsonObject = {"response": content}
        if thinking:
            said["thinking"] = thinking
        return said

    def _ending(self) -> JsonObject:
        ending = super()._ending()
        given = self._plan.request.input
        if isinstance(given, Conversation):
            answer = Message("assistant", "".join(self._answer_pieces))
            kept = without(given, self._plan.dropped_messages).messages
            ending["context"] = encode_turns([*kept, answer])
        return ending
