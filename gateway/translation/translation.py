"""The translation of one document: its prompts, then its text as the replies arrive."""

import re
from collections.abc import Callable

from gateway.engine.job import Delta
from gateway.errors import quoted
from gateway.prompt.prompt import Prompt
from gateway.translation.direction import Direction
from gateway.translation.sentences import split
from gateway.vocabulary import Vocabulary

LONGEST_SENTENCE = 160  # tokens; models that were trained on sentences drop parts of longer ones
UNSPACED = ("zh", "ja", "yue", "zho", "jpn")  # no space goes between their sentences

_BLANKS = re.compile(r"[ \t\r\n]+")


def _base_language(code: str) -> str:
    return re.split("[-_]", code)[0]


class Translation:
    def __init__(
        self,
        text: str,
        way: Direction,
        vocabulary: Vocabulary,
        prompt_for: Callable[[str], Prompt],
        context: int,
    ) -> None:
        self.direction = way
        self.warnings = [way.warning] if way.warning else []
        self._vocabulary = vocabulary
        longest = min(LONGEST_SENTENCE, context // 3)

        def fits(sentence: str) -> bool:
            return len(vocabulary.encode_plain(sentence)) <= longest

        self._document = split(text, _base_language(way.source), fits)
        self.prompts = [prompt_for(sentence) for sentence in self._document.sentences]
        for sentence in self._document.sentences:
            if unknown_characters := vocabulary.unknown_characters(sentence):
                self._warn(sentence, f"the model's vocabulary lacks {quoted(unknown_characters)}")

        self._replies = [""] * len(self.prompts)
        self._finished = [False] * len(self.prompts)
        self._current = 0  # the sentence that is being released
        self._released: int | None = None  # how much of it has been; None before its gap

    @property
    def done(self) -> int:
        return min(self._current, len(self.prompts))

    def add(self, index: int, delta: Delta) -> None:
        sentence = self._document.sentences[index]
        self._replies[index] += delta.text
        if any(token.sampled.token == self._vocabulary.unknown_id for token in delta.tokens):
            self._warn(sentence, "the translation needs a character that the vocabulary lacks")
        if delta.finish == "length":
            self._warn(sentence, "the translation reached its token limit, and is incomplete")
        if delta.finish and not self._replies[index].strip():
            self._warn(sentence, "the model gave no translation, so the original is kept")
            self._replies[index] = sentence
        self._finished[index] = delta.finish is not None

    def release(self) -> str:
        """The next stretch of the translated document that is final."""
        text = ""
        while self._current <= len(self._replies):
            if self._released is None:
                text += self._gap(self._current)
                self._released = 0
            if self._current < len(self._replies):
                # A reply stays on its source's line, whatever line breaks the model makes.
                reply = _BLANKS.sub(" ", self._replies[self._current]).strip()
                text += reply[self._released :]
                self._released = len(reply)
                if not self._finished[self._current]:
                    break
            self._current += 1
            self._released = None
        return text

    def _gap(self, index: int) -> str:
        gap = self._document.gaps[index]
        between_sentences = 0 < index < len(self._replies)
        target_has_spaces = _base_language(self.direction.target) not in UNSPACED
        if not gap and between_sentences and target_has_spaces:
            return " "
        return gap

    def _warn(self, sentence: str, problem: str) -> None:
        warning = f"In {quoted(sentence)}, {problem}."
        if warning not in self.warnings[-64:]:
            self.warnings.append(warning)
