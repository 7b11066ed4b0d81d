"""A completion, whole or as chunks. The bare form also has the first choice's text as `content`."""

from collections.abc import Sequence

from gateway.dialects.openai.choices import ChunkEnvelope, StreamOptions, whole_reply
from gateway.dialects.shared.errors import Fault, default_error
from gateway.dialects.shared.schema import JsonObject
from gateway.dialects.shared.stream_encoder import Framing
from gateway.requests.events import Event, TextDelta, TokenLogprob
from gateway.requests.joined_reply import JoinedReply
from gateway.requests.plan import Plan
from gateway.requests.request import CompletionInput
from gateway.vocabulary import Vocabulary

ID_PREFIX = "cmpl-"
OBJECT_TYPE = "text_completion"


def encode_completion(plan: Plan[CompletionInput], reply: JoinedReply, *, bare: bool) -> JsonObject:
    texts = reply.texts
    choices = [_encode_choice(text, plan) for text in texts]
    completion = whole_reply(plan, ID_PREFIX, OBJECT_TYPE, choices)
    if bare:
        return {"content": texts[0].text, **completion}
    return completion


class CompletionStreamEncoder:
    framing = Framing.SSE_UNTIL_DONE
    _plan: Plan[CompletionInput]  # known from `start` on

    def __init__(self, model_name: str, options: StreamOptions, *, bare: bool) -> None:
        self._envelope = ChunkEnvelope(model_name, ID_PREFIX, OBJECT_TYPE, options)
        self._bare = bare

    def keep_alive(self) -> list[JsonObject]:
        index = self._envelope.unfinished_choice()
        if index is None:
            return []
        return [self._chunk({"index": index, "text": "", "logprobs": None, "finish_reason": None})]

    def start(self, plan: Plan[CompletionInput]) -> list[JsonObject]:
        self._plan = plan
        self._envelope.start(plan)
        return []

    def encode(self, event: Event) -> list[JsonObject]:
        if not isinstance(event, TextDelta):
            return []
        choice = _encode_choice(event, self._plan)
        if not (event.text or event.finish or choice["logprobs"]):
            return []
        return [self._chunk(choice)]

    def end(self) -> list[JsonObject]:
        chunks = self._envelope.final_chunks()
        if self._bare:
            return [{"content": "", **chunk} for chunk in chunks]
        return chunks

    def fail(self, fault: Fault) -> list[JsonObject]:
        return [default_error(fault)]

    def _chunk(self, choice: JsonObject) -> JsonObject:
        chunk = self._envelope.chunk(choice)
        if not self._bare:
            return chunk
        content = choice["text"] if choice["index"] == 0 else ""
        return {"content": content, **chunk}


def _encode_choice(delta: TextDelta, plan: Plan[CompletionInput]) -> JsonObject:
    logprobs = None
    if plan.request.top_logprobs is not None:
        logprobs = _encode_logprobs(delta.logprobs, plan.model.vocabulary)
    return {
        "index": delta.choice,
        "text": delta.text,
        "logprobs": logprobs,
        "finish_reason": delta.finish,
    }


def _encode_logprobs(logprobs: Sequence[TokenLogprob], vocabulary: Vocabulary) -> JsonObject:
    return {
        "tokens": [_token_name(chosen.token, vocabulary) for chosen in logprobs],
        "token_logprobs": [chosen.logprob for chosen in logprobs],
        "top_logprobs": (_top_logprobs(chosen, vocabulary) for chosen in logprobs),
        "text_offset": [chosen.offset for chosen in logprobs],
    }


def _top_logprobs(chosen: TokenLogprob, vocabulary: Vocabulary) -> dict[str, float] | None:
    if chosen.logprob is None:
        return None
    by_name: dict[str, float] = {}
    for token, logprob in [*chosen.alternatives, (chosen.token, chosen.logprob)]:
        # Of two tokens that read alike, the likelier comes first and stays.
        by_name.setdefault(_token_name(token, vocabulary), logprob)
    return by_name


def _token_name(token: int, vocabulary: Vocabulary) -> str:
    piece = vocabulary.piece(token)
    try:
        return piece.decode()
    except UnicodeDecodeError:
        return "bytes:" + "".join(f"\\x{byte:02x}" for byte in piece)
