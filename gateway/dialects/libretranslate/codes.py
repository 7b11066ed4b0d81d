"""LibreTranslate's language codes, which its clients compare letter by letter."""

from collections.abc import Collection

import langcodes

from gateway.translation.languages import closest

ITS_OWN = {"zt": "zh-Hant", "pb": "pt-BR"}  # no standard has these
ITS_SPELLINGS = {"zh": "zh-Hans", "no": "nb", "fil": "tl"}


def standard_code(code: str) -> str:
    return ITS_OWN.get(code.strip().lower(), code)


def libretranslate_code(code: str, known: Collection[str] | None) -> str:
    """For one of a model's codes. Sent back, it gives that code again."""
    standard = str(langcodes.standardize_tag(code, macro=True))
    language, _, _ = standard.partition("-")
    candidates = [standard]
    if known and "_" in code:
        candidates.insert(0, language)  # NLLB names the script even where there is but one
    for candidate in candidates:
        spelling = ITS_SPELLINGS.get(candidate, candidate)
        if spelling == code or known is None or closest(spelling, known) == code:
            return spelling
    return code
