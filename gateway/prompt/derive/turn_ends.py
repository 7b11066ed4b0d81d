"""The marks with which a template ends the assistant's turn. Those that are tokens end a reply."""

import re
from collections.abc import Collection, Iterable

from gateway.reply.patterns import TAG
from gateway.vocabulary import Vocabulary


class TurnEnds:
    """Each `closing` is what follows a reply's last word, when it is the last message.

    Each `sequel` is the same where another message follows, up to that message's text.
    """

    def __init__(self, vocabulary: Vocabulary, inner_patterns: Iterable[str]) -> None:
        self._vocabulary = vocabulary
        self._inner = " ".join(inner_patterns)  # the model goes on after any mark in these
        self._added = vocabulary.added_ids

    def of_answer(self, closing: str, sequel: str) -> list[str]:
        # GLM closes no turn: it stops on the mark that opens the next.
        marks = self._marks(closing) if closing.strip() else self._marks(sequel)[:1]
        return [mark for mark in marks if self._is_declared(mark) or mark not in self._inner]

    def of_calls(self, closing: str, sequel: str, answer_ends: Collection[str]) -> str | None:
        marks = self._marks(closing)
        for mark in marks:
            if mark in answer_ends or self._is_declared(mark):
                return mark
        last = [mark for mark in marks[-1:] if closing.rstrip().endswith(mark)]
        following = self._marks(sequel.removeprefix(closing))[:1]
        return next((mark for mark in [*last, *following] if mark not in self._inner), None)

    def first_token(self, marks: Iterable[str | None]) -> str | None:
        return next((mark for mark in marks if mark in self._added), None)

    def _is_declared(self, mark: str) -> bool:
        return self._added.get(mark) in self._vocabulary.end_ids

    def _marks(self, text: str) -> list[str]:
        """Its tags and added tokens, in order."""
        tokens = sorted((token for token in self._added if token in text), key=len, reverse=True)
        return re.findall("|".join([*map(re.escape, tokens), TAG.pattern]), text)
