"""Pairs the tags in a subtitle or a message, where nothing promises that they nest."""

import re
from collections import Counter
from collections.abc import Iterable

from gateway.translation.documents.segments import Anchor, Closing, Inline, Mark, Opening

ENTITY = r"&(?:[A-Za-z][A-Za-z0-9]{1,30}+|#\d{1,7}+|#[xX][0-9A-Fa-f]{1,6}+);"
_NAME = re.compile(r"</?\s*(\w[\w:-]*)")


class Tag(Mark):
    """One whose partner has not been looked for yet."""

    __slots__ = ()

    @property
    def name(self) -> str:
        found = _NAME.match(self.source)
        return found[1].lower() if found else ""

    @property
    def closes(self) -> bool:
        return self.source.startswith("</")


def paired(inlines: Iterable[Inline]) -> list[Inline]:
    """A tag with no partner becomes an anchor, so that it keeps its order among its like."""
    result: list[Inline] = []
    opened: list[tuple[int, Tag]] = []
    open_names: Counter[str] = Counter()
    for inline in inlines:
        if not isinstance(inline, Tag):
            result.append(inline)
        elif not inline.closes:
            opened.append((len(result), inline))
            open_names[inline.name] += 1
            result.append(Anchor(inline.source))
        elif open_names[inline.name]:
            while True:
                index, tag = opened.pop()
                open_names[tag.name] -= 1
                if tag.name == inline.name:
                    break
            result[index] = Opening(tag.source)
            result.append(Closing(inline.source))
        else:
            result.append(Anchor(inline.source))
    return result
