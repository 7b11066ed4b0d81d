"""HTML and XHTML: whole pages, fragments and templates. Only stretches of prose are rewritten.

`tokens` finds the tags, `tree` decides which text is prose, `runs` groups it into sentences'
worth, and `writing` makes a slot of each group.
"""

import re

from gateway.translation.documents.html.runs import runs
from gateway.translation.documents.html.tokens import Kind, Token, tokenize
from gateway.translation.documents.html.tree import annotate
from gateway.translation.documents.html.writing import slots_of
from gateway.translation.documents.segments import Document
from gateway.translation.documents.spliced import Slot, SplicedDocument

_CHARSET = re.compile(r"""(?:charset|encoding)\s*+=\s*+["']?([\w-]+)""", re.IGNORECASE)


def read(source: str, target: str) -> Document:
    warnings: list[str] = []
    return SplicedDocument(source, slots(source, warnings), warnings)


def slots(source: str, warnings: list[str]) -> list[Slot]:
    """The prose of a page or of a fragment, whose tags need not be balanced."""
    found: list[str] = []
    tokens = list(tokenize(source, found))
    annotate(source, tokens, found)
    warnings += [warning for warning in dict.fromkeys(found) if warning not in warnings]
    ascii_only = _declares_legacy_charset(source, tokens)
    return [slot for run in runs(source, tokens) for slot in slots_of(source, run, ascii_only)]


def _declares_legacy_charset(source: str, tokens: list[Token]) -> bool:
    """Such a page shows new letters rightly only as character references."""
    for token in tokens:
        is_declaration = token.kind is Kind.OTHER and source.startswith("<?xml", token.start)
        if token.name != "meta" and not is_declaration:
            continue
        if charset := _CHARSET.search(source, token.start, token.end):
            return not charset[1].lower().startswith("utf")
    return False
