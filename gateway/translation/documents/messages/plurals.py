"""A language's plural forms, as gettext states them."""

import re
from contextlib import suppress
from dataclasses import dataclass
from gettext import c2py

from babel.messages.plurals import PLURALS
from langcodes import Language

_HEADER = re.compile(r"\s*+nplurals\s*+=\s*+([1-9])\s*+;\s*+plural\s*+=([^;]++);?\s*+")
_COUNTS_TRIED = 200  # every rule repeats by then, but for a form that only millions have


@dataclass(frozen=True)
class PluralRule:
    header: str
    count: int
    forms: tuple[int, ...]  # for 0, 1, 2 and so on

    @property
    def singular(self) -> int | None:
        """The form for one thing, in a language that has one."""
        return self.forms[1] if self.forms[1] != self.forms[2] else None

    @property
    def singular_is_shared(self) -> bool:
        """As in Russian, where 21 takes it too."""
        return self.singular in self.forms[2:]

    @property
    def has_more_than_english(self) -> bool:
        return len(set(self.forms)) > 2


def rule_in(header: str) -> PluralRule | None:
    """None for what is no rule, such as a template's `nplurals=INTEGER`."""
    if stated := _HEADER.fullmatch(header):
        with suppress(ValueError, SyntaxError, ZeroDivisionError):
            forms = tuple(map(c2py(stated[2].strip()), range(_COUNTS_TRIED)))
            if min(forms) >= 0 and max(forms) < int(stated[1]):
                return PluralRule(header, int(stated[1]), forms)
    return None


def rule_for(target: str) -> PluralRule | None:
    """Babel's `get_plural` would answer with the English rule for a language that it lacks."""
    with suppress(ValueError):
        language = Language.get(target)
        names = (f"{language.language}_{language.territory}", language.language)
        for name in (*names, language.prefer_macrolanguage().language):
            if name in PLURALS:
                return rule_in("nplurals={}; plural={};".format(*PLURALS[name]))
    return None
