"""Which of the served models a request's name means. It reads no file."""

import re
from collections.abc import Sequence
from typing import Protocol, TypeVar

from backends.checkpoint.stores.lookup import first_named
from backends.checkpoint.stores.stored_model import StoredModel

# Names that clients hard-code. Open models are left out: whoever names one wants that one.
VENDOR_NAME = re.compile(
    r"(openai/|anthropic/)?(gpt-(?!oss|j|neo|sw3|2\b)|chatgpt-|claude-|o\d\b|text-embedding-)"
    r"|rerank-(v?\d|english-|multilingual-)|reranker$"
)
LATEST = ":latest"  # to Ollama's clients, a name means the same with this tag and without
LONGEST_NAME = 1024  # a reply may repeat the name in every line


class Named(Protocol):
    name: str
    original_name: str
    stored: StoredModel | None


NamedT = TypeVar("NamedT", bound=Named)


def matches(name: str, entries: Sequence[NamedT]) -> list[NamedT]:
    """The other names of a stored model come last, so that it hides no model of the hub's."""
    wanted = name.casefold()
    return (
        _served_as(wanted, entries)
        or _unstored_matches(wanted, entries)
        or _stored_matches(wanted, entries)
    )


def is_taken(name: str, entries: Sequence[Named]) -> bool:
    """Whether a stored model that was served under this name would hide another."""
    wanted = name.casefold()
    return bool(_served_as(wanted, entries) or _unstored_matches(wanted, entries))


def means_default(name: str) -> bool:
    wanted = name[:LONGEST_NAME].casefold()
    return wanted.removesuffix(LATEST) in ("", "default") or bool(VENDOR_NAME.match(wanted))


def _served_as(wanted: str, entries: Sequence[NamedT]) -> list[NamedT]:
    return [entry for entry in entries if entry.name.casefold() == wanted]


def _stored_matches(wanted: str, entries: Sequence[NamedT]) -> list[NamedT]:
    entries = [entry for entry in entries if entry.stored]
    untagged = wanted.removesuffix(LATEST)
    if aliased := [e for e in entries if e.name.casefold().removesuffix(LATEST) == untagged]:
        return aliased
    models = [entry.stored for entry in entries if entry.stored]
    stored = first_named(wanted, models) or first_named(untagged, models)
    return [entry for entry in entries if entry.stored == stored][:1]


def _unstored_matches(wanted: str, entries: Sequence[NamedT]) -> list[NamedT]:
    entries = [entry for entry in entries if not entry.stored]
    untagged = wanted.removesuffix(LATEST)
    return (
        _named(wanted, entries) or _named(untagged, entries) or _named(untagged + LATEST, entries)
    )


def _named(wanted: str, entries: Sequence[NamedT]) -> list[NamedT]:
    """Served names come first, so that an alias's origin never hides a served model."""
    if not wanted:
        return []
    by_name = _served_as(wanted, entries)
    by_short_name = [entry for entry in entries if _short_name(entry.name) == wanted]
    by_origin = [entry for entry in entries if entry.original_name.casefold() == wanted]
    by_short_origin = [entry for entry in entries if _short_name(entry.original_name) == wanted]
    return by_name or by_short_name or by_origin or by_short_origin


def _short_name(name: str) -> str:
    """The part after the last slash, case-folded."""
    return name.rpartition("/")[2].casefold()
