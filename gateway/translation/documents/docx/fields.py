"""Fields. The instruction is never translated, and the cached result only if it is prose.

Word computes a page number, a date or a citation anew, but takes a table of contents or a
cross-reference from text that is itself translated.
"""

import re
from dataclasses import dataclass

from gateway.translation.documents.segments import has_letters

_PROSE_RESULTS = ("FORMTEXT", "HYPERLINK", "REF", "STYLEREF", "TOC")
_NO_PROSE_RESULTS = ("", "MERGEFIELD", "NOTEREF", "NUMPAGES", "PAGE", "PAGEREF", "SEQ")


@dataclass(slots=True, eq=False)
class Field:
    instruction: str = ""  # only its start, which has its name

    def add_instruction(self, text: str) -> None:
        self.instruction = (self.instruction + text).lstrip()[:20]


def field_name(instruction: str) -> str:
    name = re.match(r"\s*([A-Za-z]{0,20})", instruction)
    return name[1].upper() if name else ""


def has_prose_result(instruction: str) -> bool:
    return field_name(instruction) in _PROSE_RESULTS


def kept_result_warnings(instruction: str, result: str) -> list[str]:
    name = field_name(instruction)
    if name in _NO_PROSE_RESULTS or not has_letters(result):
        return []
    return [f"The results of {name} fields are not translated, since Word computes them."]
