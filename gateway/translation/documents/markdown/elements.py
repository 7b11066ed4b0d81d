"""HTML whose content is kept. It may reach over Markdown's own emphasis, or over whole blocks."""

import re

from markdown_it.common.html_re import open_tag

OPENING = re.compile(f"<!--|{open_tag}")
_NAME = re.compile(r"</?([A-Za-z][A-Za-z0-9-]*)")
_CODE = {"code", "kbd", "samp", "var", "tt", "pre", "script", "style", "textarea", "math", "svg"}
_NOT_TRANSLATED = re.compile(
    r"""\s(?:translate\s*=\s*["']?no\b|class\s*=\s*["']?[\w -]*\bnotranslate\b)""", re.IGNORECASE
)


def tag_name(tag: str) -> str:
    """Empty for a comment or a declaration."""
    match = _NAME.match(tag)
    return match[1].lower() if match else ""


def is_kept(tag: str) -> bool:
    return tag_name(tag) in _CODE or bool(_NOT_TRANSLATED.search(tag))


class KeptElements:
    def __init__(self, text: str) -> None:
        self._text = text
        self._ends: dict[int, int] | None = None

    def end(self, opening: str, start: int) -> int | None:
        """Where an element ends, if its content is kept and it is closed."""
        if opening != "<!--" and not is_kept(opening):
            return None
        if self._ends is None:
            self._ends = _element_ends(self._text)
        return self._ends.get(start)


def _element_ends(text: str) -> dict[int, int]:
    """By their starts. One pass finds all, since a search from each start would be quadratic."""
    ends = {}
    starts: dict[str, list[int]] = {}
    comments = []
    for tag in re.finditer(rf"<!(?=--)|-->|</[A-Za-z][A-Za-z0-9-]*+\s*+>|{open_tag}", text):
        if tag[0] == "<!":
            comments.append(tag.start())
        elif tag[0] == "-->":
            ends.update(dict.fromkeys(comments, tag.end()))
            comments.clear()
        elif tag[0].startswith("</"):
            if unclosed := starts.get(tag_name(tag[0])):
                ends[unclosed.pop()] = tag.end()
        elif not tag[0].endswith("/>"):
            starts.setdefault(tag_name(tag[0]), []).append(tag.start())
    return ends
