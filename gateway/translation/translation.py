"""The translation of one document: its prompts, then its text as the replies arrive."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from gateway.engine.job import Delta
from gateway.errors import quoted
from gateway.prompt.prompt import Prompt
from gateway.translation.forms import Form
from gateway.translation.languages import Detector, closest, english_name, resolve
from gateway.translation.sentences import split
from gateway.vocabulary import Vocabulary

LONGEST_SENTENCE = 160  # tokens; models that were trained on sentences drop parts of longer ones
SURE, ENOUGH_TEXT = 0.99, 40  # before the detector may contradict anyone
UNSPACED = ("zh", "ja", "yue", "zho", "jpn")

_BLANKS = re.compile(r"[ \t\r\n]+")


@dataclass(frozen=True)
class Direction:
    source: str
    target: str
    confidence: float | None = None  # only if the source was detected
    warning: str | None = None


def direction(
    form: Form, detector: Detector, text: str, source: str, target: str, params: tuple[str, str]
) -> Direction:
    target = resolve(target, form.targets, params[1])
    if source.casefold() not in ("", "auto"):
        return Direction(resolve(source, form.sources, params[0]), target)

    ranked = detector.rank(text)
    known = ((closest(code, form.sources), share) for code, share in ranked)
    source, share = next(((code, share) for code, share in known if code), ("en", 0.0))
    likeliest, certainty = ranked[0]
    warning = None
    if certainty > SURE > share and len(text) >= ENOUGH_TEXT:
        warning = (
            f"The text seems to be {english_name(likeliest)}, which this model does not translate "
            f"from. It was read as {english_name(source)}."
        )
    return Direction(source, target, share, warning)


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
        language = re.split("[-_]", way.source)[0]
        self._document = split(text, language, lambda s: len(vocabulary.encode_plain(s)) <= longest)
        self.prompts = [prompt_for(sentence) for sentence in self._document.sentences]
        for sentence in self._document.sentences:
            if lacking := vocabulary.lacking(sentence):
                self._warn(sentence, f"the model's vocabulary lacks {quoted(lacking)}")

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
        if any(token.choice.token == self._vocabulary.unknown_id for token in delta.tokens):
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
                text, self._released = text + self._gap(self._current), 0
            if self._current < len(self._replies):
                # A reply stays on its source's line, whatever line breaks the model makes.
                reply = _BLANKS.sub(" ", self._replies[self._current]).strip()
                text, self._released = text + reply[self._released :], len(reply)
                if not self._finished[self._current]:
                    break
            self._current, self._released = self._current + 1, None
        return text

    def _gap(self, index: int) -> str:
        inside = 0 < index < len(self._replies)
        spaced = re.split("[-_]", self.direction.target)[0] not in UNSPACED
        return self._document.gaps[index] or (" " if inside and spaced else "")

    def _warn(self, sentence: str, problem: str) -> None:
        warning = f"In {quoted(sentence)}, {problem}."
        if warning not in self.warnings[-64:]:
            self.warnings.append(warning)
