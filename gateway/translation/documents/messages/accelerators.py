"""The mark before the letter that opens a menu item: `_File`, `E&xit`.

It is taken out, so that the model sees a whole word, and put into the translation again.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from gateway.translation.documents.segments import Inline, Mark, merged

_LONGEST_LABEL = 80
_MARKED_WORD = re.compile(
    r"(?<![^\s(>-])(?P<head>[^\W_]*+)(?P<marker>[_&])(?P<tail>[^\W\d_][^\W_]*+)"
    r"(?=[.:…?!,)]*+(?:[\s<]|$)|[-'’/][^\W\d_])"
)
_ENDING = re.compile(r"(?:\.\.\.|[…:：])?$")


class Marker(Mark):
    __slots__ = ()


@dataclass(frozen=True, slots=True)
class Accelerator:
    marker: str
    letter: str
    position: int

    def put_into(self, translation: Sequence[Inline]) -> list[Inline]:
        """Before the same letter if there is one, else the first that a keyboard surely has."""
        inlines = merged(translation)
        letter = re.escape(self.letter)
        for pattern in (rf"(?i)\b{letter}", rf"(?i){letter}", "[A-Za-z]"):
            for index, inline in enumerate(inlines):
                if isinstance(inline, str) and (found := re.search(pattern, inline)):
                    at = found.start()
                    inlines[index : index + 1] = [inline[:at], Marker(self.marker), inline[at:]]
                    return merged(inlines)
        # In other scripts the custom is to add the letter in brackets.
        added = Marker(f"({self.marker}{self.letter.upper()})")
        last = inlines.pop() if inlines and isinstance(inlines[-1], str) else ""
        assert isinstance(last, str)
        ending = _ENDING.search(last)
        cut = ending.start() if ending else len(last)
        return merged([*inlines, last[:cut], added, last[cut:]])


def markers_in(messages: Iterable[str]) -> str:
    """Those that a file plainly uses. In it, `hi_dden` is a word and no name from a program."""
    words = (_marked_word(message) for message in messages)
    return "".join({word["marker"] for word in words if word and _is_plain(word)})


def accelerator_of(message: str, markers: str) -> Accelerator | None:
    word = _marked_word(message)
    if not word or word["marker"] not in markers:
        return None
    is_abbreviation = word["head"] and (word["head"] + word["tail"]).isupper()  # AT&T, LC_ALL
    if is_abbreviation or not (_is_plain(word) or message.lstrip("_&")[0].isupper()):
        return None
    return Accelerator(word["marker"], word["tail"][0], word.start("marker"))


def _marked_word(message: str) -> re.Match[str] | None:
    if len(message) > _LONGEST_LABEL or "\n" in message:
        return None
    word = _MARKED_WORD.search(message)
    if word and message.replace(word["marker"] * 2, "").count(word["marker"]) == 1:
        return word
    return None


def _is_plain(word: re.Match[str]) -> bool:
    unmarked = word["head"] + word["tail"]
    if word["marker"] == "&":
        return unmarked[1:].islower() or not word["head"]
    return (unmarked.istitle() or unmarked == "OK") and len(word["head"]) < 3
