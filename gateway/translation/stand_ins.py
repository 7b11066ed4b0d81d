"""A sentence as the model sees it: each kept mark is a made-up name that models tend to copy."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count, product
from string import ascii_uppercase

from gateway.translation.documents.segments import Inline, Kept, merged, text_of
from gateway.translation.masking import SOFT_HYPHEN


@dataclass(frozen=True)
class Style:
    names: Callable[[], Iterable[str]]
    pattern: re.Pattern[str]
    numbers: Sequence[str] = ()  # for placeholders that count: "X1 files" reads as "the X1 files"


def _numbered() -> Iterator[str]:
    return (f"X{number}" for number in count(1))


def _lettered() -> Iterator[str]:
    return (f"Z{first}{second}" for first, second in product("XQK", ascii_uppercase))


# The first reads as a name or a number, and no script respells it. The second reads only as a
# name, and survives in most sentences where the first does not.
STYLES = (
    Style(_numbered, re.compile(r"(X\d+|(?<!\d)[2-9]7(?!\d))"), [f"{n}7" for n in range(2, 10)]),
    Style(_lettered, re.compile(r"(Z[XQK][A-Z])")),
)
MOST_STAND_INS = 16  # in one sentence

# An integer's directive, ICU's number sign, or a placeholder whose name says that it counts.
_COUNT = re.compile(
    r"%(?:\d+\$|\(\w+\))?\d*[hlz]*[diun]|#|\{\w*:d\}"
    r"|[%$]?[({:]+ *(?:n|num|total|number|(?:n|num)_\w+|(?:\w+_)?count|\w+Count) *[)}]*s?"
)


class StandIns:
    def __init__(self, sentence: Sequence[Inline], style: Style) -> None:
        self.pattern = style.pattern
        self._in_source = set(style.pattern.findall(text_of(sentence)))
        unused = (name for name in style.names() if name not in self._in_source)
        numbers = [number for number in style.numbers if number not in self._in_source]
        self.marks: dict[str, Inline] = {}
        for mark in (inline for inline in sentence if isinstance(inline, Kept)):
            if numbers and _COUNT.fullmatch(mark.source):
                self.marks[numbers.pop(0)] = mark
            elif name := next(unused, None):
                self.marks[name] = mark
        self._names = {mark: name for name, mark in self.marks.items()}

    def encode(self, inlines: Iterable[Inline]) -> str:
        """Pairs and anchors leave no trace."""
        pieces = [each if isinstance(each, str) else self._names.get(each, "") for each in inlines]
        return "".join(pieces).replace(SOFT_HYPHEN, "")

    def survive_in(self, reply: str) -> bool:
        """Each is there exactly once, and the model has made up no other."""
        if not self.marks:
            return True
        found = Counter(name for name in self.pattern.findall(reply) if name not in self._in_source)
        return found == Counter(list(self.marks))

    def without_names(self, text: str) -> str:
        return text_of(self.decode(text))

    def decode(self, text: str) -> list[Inline]:
        return merged(self.marks.get(piece, piece) for piece in self.pattern.split(text))
