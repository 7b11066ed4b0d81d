"""Writing systems, which tell what a text is not, however short it is."""

import langcodes
import regex

_LETTER = regex.compile(r"\p{Alphabetic}")
# ISO 15924 has codes for mixtures and varieties, which Unicode lacks.
_UNICODE_SCRIPTS = {
    "Jpan": ("Hani", "Hira", "Kana"),
    "Kore": ("Hang", "Hani"),
    "Hans": ("Hani",),
    "Hant": ("Hani",),
}


def has_letters(text: str) -> bool:
    return _LETTER.search(text) is not None


def usual_script(language: str) -> str | None:
    """The one that the code names, if it does."""
    return langcodes.get(language).maximize().script


def share_in_script(text: str, language: str) -> float:
    """How much of the text's letters is in that language's script. 1 where that cannot be told."""
    script = usual_script(language) or ""
    classes = "".join(rf"\p{{scx={name}}}" for name in _UNICODE_SCRIPTS.get(script, (script,)))
    letters = "".join(_LETTER.findall(text))
    try:
        others = regex.sub(f"[{classes}]+", "", letters)
    except regex.error:
        return 1.0  # a script that Unicode does not name
    # In bytes, since a Chinese character says as much as several Latin letters.
    return 1 - len(others.encode()) / max(1, len(letters.encode()))


def is_traditional_chinese(text: str) -> bool:
    """Each of the two old character sets has the characters of only one way of writing."""
    han = "".join(regex.findall(r"\p{Han}+", text))
    return len(han.encode("big5", "ignore")) > len(han.encode("gb2312", "ignore"))
