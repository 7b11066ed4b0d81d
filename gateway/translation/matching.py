"""Which of a model's language codes fits a wanted tag. A language is never swapped for another."""

from collections.abc import Collection

import langcodes
from langcodes import Language
from langcodes.data_dicts import MACROLANGUAGES

_READABLE = 20  # a greater distance between tags means a script that the reader does not know
# Korean and Japanese are written in several scripts at once, and models name any of them.
_SCRIPT_PARTS = {
    "Kore": ("Hang", "Hani"),
    "Jpan": ("Hani", "Hira", "Kana"),
    "Hans": ("Hani",),
    "Hant": ("Hani",),
}


def best_code(tag: str, known: Collection[str], *, any_script: bool) -> str | None:
    wanted = Language.get(tag)
    codes = [code for code in known if _same_language(wanted, Language.get(code))]
    codes = codes or _codes_of_sole_member(wanted, known)
    if _asks_for_a_script(wanted) and not any_script:
        codes = [code for code in codes if _may_write(wanted, Language.get(code))]
    return min(codes, key=lambda code: _rank(tag, code), default=None)


def _same_language(wanted: Language, offered: Language) -> bool:
    one = wanted.prefer_macrolanguage().language or "und"
    other = offered.prefer_macrolanguage().language or "und"
    # langcodes also counts a neighbouring language as near. At 1 are only `no` and `nb`.
    return one == other or langcodes.tag_distance(one, other) <= 1


def _codes_of_sole_member(wanted: Language, known: Collection[str]) -> list[str]:
    """Pashto and Quechua are groups of languages, of which NLLB has one each."""
    members = {}
    for code in known:
        language = Language.get(code).language or ""
        # One with two letters stands by itself, as Indonesian does beside Malay.
        if MACROLANGUAGES.get(language) == wanted.language and len(language) == 3:
            members[code] = language
    return list(members) if len(set(members.values())) == 1 else []


def _asks_for_a_script(wanted: Language) -> bool:
    """In words, or by a region that does not use the usual one, as zh-TW does."""
    usual = Language.make(wanted.language).maximize().script
    return bool(wanted.script) or wanted.maximize().script != usual


def _may_write(wanted: Language, offered: Language) -> bool:
    if _script_distance(wanted, offered) is not None:
        return True
    return not offered.script and wanted.distance(offered) < _READABLE


def _script_distance(wanted: Language, offered: Language) -> int | None:
    one = wanted.maximize().script or ""
    other = offered.maximize().script or ""
    if one == other:
        return 0
    if other in _SCRIPT_PARTS.get(one, ()):
        return 1 + _SCRIPT_PARTS[one].index(other)
    return 1 if one in _SCRIPT_PARTS.get(other, ()) else None


def _rank(tag: str, code: str) -> tuple[int, bool, bool, bool, int, int, str]:
    """The least is the best."""
    wanted = Language.get(tag)
    offered = Language.get(code)
    script_distance = _script_distance(wanted, offered)
    return (
        _READABLE if script_distance is None else script_distance,
        offered.territory not in (wanted.territory, None),
        offered.territory != wanted.territory,
        _as_written(tag) != _as_written(code),  # langcodes reads Twi as Akan, and NLLB has both
        wanted.distance(offered),
        len(code),
        code,
    )


def _as_written(code: str) -> str:
    language = Language.get(code, normalize=False)
    try:
        return str(language.to_alpha3())
    except LookupError:
        return code
