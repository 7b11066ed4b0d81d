"""The translation of one document: its sentences, and its text as the replies arrive."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from gateway.errors import quoted
from gateway.translation.direction import Direction
from gateway.translation.documents.segments import Document, Inline, Opening, merged, source_of
from gateway.translation.groups import ungrouped
from gateway.translation.masking import Masking, UnreadableWord
from gateway.translation.replies import Question, Questions, cleaned
from gateway.translation.segmenting import Part, split_segment
from gateway.translation.sentence_translation import Translated, translate_sentence
from gateway.translation.spacing import base_language, spaces_its_sentences

MOST_WARNINGS = 100  # for one document; the rest are counted


@dataclass(frozen=True)
class Translator:
    """What the documents of one request share."""

    questions: Questions
    masking: Masking
    fits: Callable[[str], bool]  # whether the model can take a text as one sentence


class PendingSentence:
    def __init__(
        self, inlines: Sequence[Inline], direction: Direction, questions: Questions, rank: int
    ) -> None:
        self.inlines = inlines
        self.result: Translated | None = None
        self._direction = direction
        self._questions = questions
        self._rank = rank
        self._work = translate_sentence(inlines)
        self._awaited = self._ask(next(self._work))

    @property
    def so_far(self) -> str:
        """A start of its translation that is final. One with marks may yet be done again."""
        question = self._awaited[0]
        is_plain = self.inlines == [question.text] and question.text == cleaned(question.text)
        return cleaned(question.so_far) if is_plain and not self._rank else ""

    def advance(self) -> Translated | None:
        """Goes on as far as the replies allow."""
        while self.result is None and all(question.replies for question in self._awaited):
            replies = [question.reply(self._rank) for question in self._awaited]
            try:
                self._awaited = self._ask(self._work.send(replies))
            except StopIteration as end:
                self.result = end.value
        return self.result

    def _ask(self, texts: Sequence[str]) -> list[Question]:
        return [self._questions.ask(text, self._direction, self.advance) for text in texts]


class Translation:
    def __init__(
        self, document: Document, direction: Direction, translator: Translator, rank: int = 0
    ) -> None:
        """`rank` 0 is made of each sentence's best translation, 1 of its second best, and so on."""
        self.direction = direction
        self.sentences = 0
        self.sentences_done = 0
        self.needs_alignment = False
        self._document = document
        self._warnings: dict[str, None] = {}
        self._segments: deque[deque[Part | PendingSentence]] = deque()
        language = base_language(direction.source)
        for segment in () if direction.keeps_text else document.segments:
            masked = translator.masking.masked(segment.inlines)
            parts: deque[Part | PendingSentence] = deque()
            for part in split_segment(masked, language, translator.fits):
                self._warn_of_unreadable_words(part)
                if part.is_sentence:
                    parts.append(
                        PendingSentence(part.inlines, direction, translator.questions, rank)
                    )
                    self.sentences += 1
                    self.needs_alignment |= any(isinstance(each, Opening) for each in part.inlines)
                elif part.inlines or part.lacks_space:
                    parts.append(part)
            self._segments.append(parts)

        # The segment that is being released.
        self._index = 0
        self._has_begun = False
        self._translated: list[Inline] = []
        self._streamed = 0  # characters of its current sentence
        self._has_changed = False  # the last sentence differs from its source

    @property
    def warnings(self) -> list[str]:
        first = [self.direction.warning] if self.direction.warning else []
        warnings = list(dict.fromkeys([*first, *self._document.warnings, *self._warnings]))
        if len(warnings) > MOST_WARNINGS:
            warnings[MOST_WARNINGS:] = [f"There are {len(warnings) - MOST_WARNINGS} more warnings."]
        return warnings

    def release(self) -> str:
        """The next stretch of the translated document that is final."""
        pieces = []
        while self._segments:
            parts = self._segments[0]
            if not self._has_begun:
                pieces.append(self._document.before(self._index))
                self._has_begun = True
            self._take_finished(parts)
            if self._document.segments[self._index].verbatim:
                pieces.append(self._stream(parts))
            elif not parts:
                pieces.append(self._document.write(self._index, merged(self._translated)))
            if parts:
                break
            self._segments.popleft()
            self._index += 1
            self._has_begun = False
            self._translated = []
        return "".join(pieces)

    def end(self) -> str | bytes:
        """When every question has been answered, and all has been released."""
        assert not self._segments
        return self._document.end()

    def _take_finished(self, parts: deque[Part | PendingSentence]) -> None:
        while parts:
            part = parts[0]
            if isinstance(part, PendingSentence):
                result = part.advance()
                if result is None:
                    return
                self._take_sentence(part.inlines, result)
            elif part.lacks_space:
                if self._has_changed and spaces_its_sentences(self.direction.target):
                    self._translated.append(" ")
            else:
                self._translated += ungrouped(part.inlines)
            parts.popleft()

    def _take_sentence(self, source: Sequence[Inline], result: Translated) -> None:
        translation = ungrouped(result.inlines)
        self._translated += translation
        self._has_changed = translation != ungrouped(source)
        self.sentences_done += 1
        for problem in result.problems:
            self._warn(source, problem)

    def _stream(self, parts: deque[Part | PendingSentence]) -> str:
        """What is finished, and then the start of the sentence that is being generated."""
        finished = source_of(self._translated)
        self._translated = []
        text = finished[self._streamed :]
        if finished:
            self._streamed = 0
        if parts and isinstance(parts[0], PendingSentence):
            so_far = parts[0].so_far
            text += so_far[self._streamed :]
            self._streamed = len(so_far)
        return text

    def _warn_of_unreadable_words(self, part: Part) -> None:
        words = [inline.source for inline in part.inlines if isinstance(inline, UnreadableWord)]
        if words:
            lacking = quoted(" ".join(words))
            self._warn(part.inlines, f"the model's vocabulary lacks {lacking}, so it is kept as is")

    def _warn(self, sentence: Sequence[Inline], problem: str) -> None:
        self._warnings[f"In {quoted(source_of(sentence))}, {problem}."] = None
