"""A file of messages as a document. It is written at the end, once all translations are known."""

from collections.abc import Callable, Iterable, Sequence

from gateway.errors import quoted
from gateway.translation.documents.bracketed import bracketed_warnings, marks_in
from gateway.translation.documents.messages.message import Message, UnwritableError
from gateway.translation.documents.segments import Inline, Segment, merged

Edit = tuple[int, int, str]  # a stretch of the source, and what takes its place


class MessageDocument:
    def __init__(
        self,
        source: str,
        messages: Iterable[Message],
        edits: Callable[[], Iterable[Edit]],
        warnings: list[str],
    ) -> None:
        """`edits` is called only if something was translated, and may add to `warnings`."""
        self._source = source
        self._phrases = [phrase for message in messages for phrase in message.phrases]
        self._edits = edits
        self.segments = [Segment(phrase.source) for phrase in self._phrases]
        self.warnings = warnings
        warnings += bracketed_warnings(marks_in(self.segments))

    def before(self, index: int) -> str:
        return ""

    def write(self, index: int, translation: Sequence[Inline]) -> str:
        self._phrases[index].translation = merged(translation)
        return ""

    def end(self) -> str:
        if all(phrase.translation == phrase.source for phrase in self._phrases):
            return self._source
        return edited(self._source, self._edits())


def edited(source: str, edits: Iterable[Edit]) -> str:
    pieces = []
    done = 0
    for start, end, text in sorted(edits, key=lambda edit: edit[0]):
        pieces += [source[done:start], text]
        done = end
    return "".join(pieces) + source[done:]


def written_or_reported(message: Message, warnings: list[str]) -> str | None:
    try:
        return message.written()
    except UnwritableError as reason:
        warnings.append(f"{quoted(message.source)} was left untranslated: {reason}.")
        return None


def line_and_column(source: str, position: int) -> str:
    before = source[:position].removeprefix("\ufeff")
    lines = before.replace("\r\n", "\n").replace("\r", "\n").split("\n")
    return f"line {len(lines)}, column {len(lines[-1]) + 1}"
