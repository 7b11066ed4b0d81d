"""A chat completion, whole or as chunks."""

from collections.abc import Collection, Sequence

from gateway.dialects.openai.choices import ChunkEnvelope, StreamOptions, whole_reply
from gateway.dialects.shared.custom_tools import CustomInputReader, custom_input, is_custom
from gateway.dialects.shared.errors import Fault, default_error
from gateway.dialects.shared.schema import JsonObject
from gateway.dialects.shared.stream_encoder import Framing
from gateway.prompt.prompt import Conversation
from gateway.reply.blocks import Block
from gateway.requests.events import (
    BlockChange,
    BlockDelta,
    BlockStarted,
    Event,
    FinishReason,
    MessageDelta,
    TokenLogprob,
)
from gateway.requests.joined_reply import JoinedReply
from gateway.requests.plan import Plan
from gateway.vocabulary import Vocabulary

ID_PREFIX = "chatcmpl-"
FINISH_REASONS: dict[FinishReason | None, str] = {
    "stop": "stop",
    "stop_string": "stop",
    "length": "length",
    "tool_calls": "tool_calls",
}
TEXT_FIELDS = {"content": "content", "reasoning": "reasoning_content"}


def encode_chat_completion(plan: Plan[Conversation], reply: JoinedReply) -> JsonObject:
    choices = []
    for index, message in enumerate(reply.messages):
        choice: JsonObject = {
            "index": index,
            "message": _encode_message(message.blocks, _custom_names(plan)),
            "logprobs": None,
            "finish_reason": FINISH_REASONS[message.finish],
        }
        if plan.request.top_logprobs is not None:
            choice["logprobs"] = _encode_logprobs(message.logprobs, plan.model.vocabulary)
        choices.append(choice)
    return whole_reply(plan, ID_PREFIX, "chat.completion", choices)


class ChatStreamEncoder:
    framing = Framing.SSE_UNTIL_DONE
    # These are known from `start` on.
    _vocabulary: Vocabulary
    _custom_names: set[str]

    def __init__(self, model_name: str, choice_count: int, options: StreamOptions) -> None:
        self._envelope = ChunkEnvelope(model_name, ID_PREFIX, "chat.completion.chunk", options)
        self._choice_count = choice_count
        self._calls_started = [0] * choice_count
        self._custom_inputs: dict[int, CustomInputReader] = {}  # of each choice's latest such call
        self._has_sent_roles = False

    def keep_alive(self) -> list[JsonObject]:
        if not self._has_sent_roles:
            return self._role_chunks()
        index = self._envelope.unfinished_choice()
        if index is None:
            return []
        return [self._chunk(index, {})]

    def start(self, plan: Plan[Conversation]) -> list[JsonObject]:
        self._envelope.start(plan)
        self._vocabulary = plan.model.vocabulary
        self._custom_names = _custom_names(plan)
        if self._has_sent_roles:
            return []
        return self._role_chunks()

    def encode(self, event: Event) -> list[JsonObject]:
        if not isinstance(event, MessageDelta):
            return []
        chunks = []
        # A step's logprobs go with its first chunk, which is empty if the text is held back.
        logprobs = None
        if event.logprobs:
            logprobs = _encode_logprobs(event.logprobs, self._vocabulary)
        for change in event.changes:
            if delta := self._encode_change(event.choice, change):
                chunks.append(self._chunk(event.choice, delta, logprobs))
                logprobs = None
        if logprobs:
            chunks.append(self._chunk(event.choice, {"content": ""}, logprobs))
        if event.finish:
            chunks.append(self._chunk(event.choice, {}, finish=FINISH_REASONS[event.finish]))
        return chunks

    def end(self) -> list[JsonObject]:
        return self._envelope.final_chunks()

    def fail(self, fault: Fault) -> list[JsonObject]:
        return [default_error(fault)]

    def _role_chunks(self) -> list[JsonObject]:
        """Sent once, since clients join the deltas' strings, and the role is one."""
        self._has_sent_roles = True
        role: JsonObject = {"role": "assistant", "content": ""}
        return [self._chunk(index, role) for index in range(self._choice_count)]

    def _encode_change(self, index: int, change: BlockChange) -> JsonObject | None:
        block = change.block
        if isinstance(change, BlockDelta):
            if block.kind != "call":
                return {TEXT_FIELDS[block.kind]: change.text}
            if block.name in self._custom_names:
                text = self._custom_inputs[index].add(change.text)
                return self._call_delta(index, {"custom": {"input": text}}) if text else None
            return self._call_delta(index, {"function": {"arguments": change.text}})
        if isinstance(change, BlockStarted) and block.kind == "call":
            self._calls_started[index] += 1
            if block.name in self._custom_names:
                self._custom_inputs[index] = CustomInputReader()
            return self._call_delta(index, _encode_call(block, self._custom_names))
        return None

    def _call_delta(self, index: int, fields: JsonObject) -> JsonObject:
        return {"tool_calls": [{"index": self._calls_started[index] - 1, **fields}]}

    def _chunk(
        self,
        index: int,
        delta: JsonObject,
        logprobs: JsonObject | None = None,
        finish: str | None = None,
    ) -> JsonObject:
        choice = {"index": index, "delta": delta, "logprobs": logprobs, "finish_reason": finish}
        return self._envelope.chunk(choice)


def _custom_names(plan: Plan[Conversation]) -> set[str]:
    return {tool.name for tool in plan.request.input.constraints.tools if is_custom(tool)}


def _encode_message(blocks: Sequence[Block], custom_names: Collection[str]) -> JsonObject:
    content = "".join(block.text for block in blocks if block.kind == "content")
    reasoning = "".join(block.text for block in blocks if block.kind == "reasoning")
    calls = [_encode_call(block, custom_names) for block in blocks if block.kind == "call"]
    message: JsonObject = {"role": "assistant", "content": content, "refusal": None}
    if reasoning:
        message["reasoning_content"] = reasoning
    if calls:
        message["content"] = content or None
        message["tool_calls"] = calls
    return message


def _encode_call(block: Block, custom_names: Collection[str]) -> JsonObject:
    if block.name in custom_names:
        custom = {"name": block.name, "input": custom_input(block.text)}
        return {"id": f"call_{block.id}", "type": "custom", "custom": custom}
    function = {"name": block.name, "arguments": block.text}
    return {"id": f"call_{block.id}", "type": "function", "function": function}


def _encode_logprobs(logprobs: Sequence[TokenLogprob], vocabulary: Vocabulary) -> JsonObject:
    return {"content": (_encode_chosen(chosen, vocabulary) for chosen in logprobs), "refusal": None}


def _encode_chosen(chosen: TokenLogprob, vocabulary: Vocabulary) -> JsonObject:
    others = [_encode_token(token, logprob, vocabulary) for token, logprob in chosen.alternatives]
    return _encode_token(chosen.token, chosen.logprob, vocabulary) | {"top_logprobs": others}


def _encode_token(token: int, logprob: float | None, vocabulary: Vocabulary) -> JsonObject:
    piece = vocabulary.piece(token)
    return {"token": piece.decode(errors="replace"), "logprob": logprob, "bytes": list(piece)}
