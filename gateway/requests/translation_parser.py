"""Turns the replies for sentences into their documents' events, and asks again where it must."""

from collections.abc import Callable, Sequence

from gateway.engine.job import Delta, Job
from gateway.requests.delta_parser import DeltaParser
from gateway.requests.events import Event, TranslationDelta, TranslationEnded
from gateway.requests.usage import Usage
from gateway.translation.documents.registry import Format
from gateway.translation.replies import Question, Questions
from gateway.translation.translation import Translation

LARGE = 5000  # characters or bytes; to write more would hold up the event loop


class PlannedDocument:
    def __init__(
        self, source: str | bytes, format_: Format, translations: Sequence[Translation]
    ) -> None:
        """The best translation comes first, and the others are its alternatives."""
        self.source = source
        self.needs_alignment = translations[0].needs_alignment
        self._format = format_
        self._translations = translations
        self._pieces: list[list[str]] = [[] for _ in translations]
        self._sent = 0  # pieces of the best

    def release(self) -> bool:
        """Returns whether the document is finished."""
        for translation, pieces in zip(self._translations, self._pieces, strict=True):
            if text := translation.release():
                pieces.append(text)
        return all(each.sentences_done == each.sentences for each in self._translations)

    def delta(self, index: int) -> TranslationDelta:
        best = self._translations[0]
        return TranslationDelta(index, self._unsent(), best.sentences_done, best.sentences)

    def ended(self, index: int) -> TranslationEnded:
        self.release()
        best = self._translations[0]
        file = None
        for translation, pieces in zip(self._translations, self._pieces, strict=True):
            end = self.source if best.direction.keeps_text else translation.end()
            if isinstance(end, str):
                pieces.append(end)
            else:
                file = file or end
        _, *alternatives = dict.fromkeys("".join(pieces) for pieces in self._pieces)
        return TranslationEnded(
            document=index,
            text=self._unsent(),
            sentences=best.sentences,
            direction=best.direction,
            warnings=best.warnings,
            format=self._format.name,
            file=file,
            alternatives=alternatives,
        )

    def _unsent(self) -> str:
        pieces = self._pieces[0][self._sent :]
        self._sent += len(pieces)
        return "".join(pieces)


class TranslationParser(DeltaParser):
    """Documents are released in order, so an event is of the first that is not finished."""

    def __init__(
        self,
        documents: Sequence[PlannedDocument],
        questions: Questions,
        job_for: Callable[[Question], Job],
    ) -> None:
        is_large = sum(len(document.source) for document in documents) > LARGE
        # To place the markup of one sentence can take half a second.
        self.is_slow = is_large or any(document.needs_alignment for document in documents)
        self._documents = documents
        self._questions = questions
        self._job_for = job_for
        self._jobs = 0
        self._current = 0
        # What needs no reply is written now, off the event loop. Then only a job's end makes work.
        self._release()

    def new_jobs(self) -> Sequence[Job]:
        questions = self._questions.asked[self._jobs :]
        self._jobs += len(questions)
        return [self._job_for(question) for question in questions]

    def parse(self, job_index: int, delta: Delta, usage: Usage) -> Event:
        self._questions.add(job_index, delta)
        index = min(self._current, len(self._documents) - 1)
        self._release()
        return self._documents[index].delta(index)

    def final_events(self) -> Sequence[Event]:
        return [document.ended(index) for index, document in enumerate(self._documents)]

    def _release(self) -> None:
        while self._current < len(self._documents) and self._documents[self._current].release():
            self._current += 1
