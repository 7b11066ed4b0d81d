"""A translated heading gets a new anchor, while the links to it keep their target."""

import re
from collections.abc import Sequence
from dataclasses import replace
from urllib.parse import unquote

from gateway.errors import quoted
from gateway.translation.documents.segments import Inline, Kept, source_of
from gateway.translation.documents.spliced import Slot

_LINK = re.compile(r"""(?:\]\(<?|\]: *+<?|href=["']?)#([^\s"'<>()]++)""")
_OWN_ID = re.compile(r"""\s(?:id|name)=["']?([^\s"'<>]++)""")


class Anchors:
    def __init__(self, source: str, warnings: list[str]) -> None:
        self._warnings = warnings
        self._linked: dict[str, str] = {}
        own_ids = set(_OWN_ID.findall(source))
        for target in _LINK.findall(source):
            if target not in own_ids:
                self._linked[_key(unquote(target))] = target
                # The second heading with one text has `-1` after it.
                self._linked[_key(unquote(re.sub(r"-\d{1,3}$", "", target)))] = target

    def watched(self, heading: Slot) -> Slot:
        """It warns, once for the document, when the heading is linked to and changes."""
        key = _heading_key(heading.segment.inlines)

        def write(translation: Sequence[Inline]) -> str:
            if key in self._linked and _heading_key(translation) != key:
                self._warnings.append(
                    f"The document links to its own headings, as with "
                    f"{quoted('#' + self._linked[key])}. Translated headings get new anchors, "
                    "and the links keep their targets, so they need correcting."
                )
                self._linked.clear()
            return heading.write(translation)

        return replace(heading, write=write) if key in self._linked else heading


def _heading_key(inlines: Sequence[Inline]) -> str:
    shown = (
        inline
        for inline in inlines
        if isinstance(inline, str)
        or (isinstance(inline, Kept) and not inline.source.startswith(("![", "<img")))
    )
    return _key(source_of(shown))


def _key(text: str) -> str:
    """What the anchors of all generators have in common."""
    return "".join(filter(str.isalnum, text.casefold()))
