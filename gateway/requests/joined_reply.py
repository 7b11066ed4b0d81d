"""A whole reply is its stream, joined. It may be read at any point of the stream."""

from collections import defaultdict
from dataclasses import replace

from gateway.reply.blocks import Block
from gateway.requests.events import (
    BlockDelta,
    BlockEnded,
    BlockStarted,
    Event,
    FinishReason,
    MessageDelta,
    TextDelta,
    TokenLogprob,
    TranslationDelta,
    TranslationEnded,
)


class JoinedMessage:
    def __init__(self) -> None:
        self.deltas: list[MessageDelta] = []
        self.logprobs: list[TokenLogprob] = []
        self.finish: FinishReason | None = None
        self.stop: str | None = None
        self._ended_blocks: list[Block] = []
        self._open_block: Block | None = None
        self._open_pieces: list[str] = []

    @property
    def blocks(self) -> list[Block]:
        if self._open_block is None:
            return self._ended_blocks
        return [*self._ended_blocks, replace(self._open_block, text="".join(self._open_pieces))]

    def add(self, delta: MessageDelta) -> None:
        for change in delta.changes:
            match change:
                case BlockDelta():
                    self._open_pieces.append(change.text)
                case BlockStarted():
                    self._open_block = change.block
                    self._open_pieces = []
                case BlockEnded():
                    self._ended_blocks.append(change.block)
                    self._open_block = None
        self.deltas.append(delta)
        self.logprobs += delta.logprobs
        self.finish = delta.finish
        self.stop = delta.stop


class JoinedReply:
    """Of `messages`, `texts` and `translations`, only the one for the request's input has items."""

    def __init__(self) -> None:
        self.translations: list[TranslationEnded] = []  # each with its document's whole text
        self._messages: dict[int, JoinedMessage] = defaultdict(JoinedMessage)
        self._text_deltas: dict[int, list[TextDelta]] = defaultdict(list)
        self._translated_pieces: dict[int, list[str]] = defaultdict(list)

    @property
    def messages(self) -> list[JoinedMessage]:
        return [self._messages[index] for index in sorted(self._messages)]

    @property
    def texts(self) -> list[TextDelta]:
        """For each choice, one delta that holds all of it."""
        return [_joined_text(self._text_deltas[index]) for index in sorted(self._text_deltas)]

    def add(self, event: Event) -> None:
        match event:
            case MessageDelta():
                self._messages[event.choice].add(event)
            case TextDelta():
                self._text_deltas[event.choice].append(event)
            case TranslationDelta():
                self._translated_pieces[event.document].append(event.text)
            case TranslationEnded():
                text = "".join(self._translated_pieces[event.document]) + event.text
                self.translations.append(event._replace(text=text))


def _joined_text(deltas: list[TextDelta]) -> TextDelta:
    text = "".join(delta.text for delta in deltas)
    logprobs = [logprob for delta in deltas for logprob in delta.logprobs]
    return deltas[-1]._replace(text=text, logprobs=logprobs)
