"""What a grammar does not enforce of a schema, and how a user is told."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from gateway.errors import quoted

MOST_WARNINGS = 8
_MOST_EXPLAINED = 3  # kinds of loss in one warning; the others are only named
_LONGEST_LIST = 400  # characters

TOO_LARGE = "the schema is too large for a grammar"
TOO_MANY_CASES = "it has too many cases for a grammar"


@dataclass(frozen=True)
class Loss:
    place: str  # a JSON pointer, as in `#/properties/size`
    keyword: str  # empty for all of the schema at that place
    reason: str

    @property
    def subject(self) -> str:
        return self.keyword or "the value"


def described(losses: Sequence[Loss]) -> str:
    """Short, however many there are. Every keyword is named."""
    kinds: dict[str, list[Loss]] = {}
    for loss in losses:
        kinds.setdefault(loss.subject, []).append(loss)
    parts = [_explained(kind) for kind in list(kinds.values())[:_MOST_EXPLAINED]]
    if others := list(kinds)[_MOST_EXPLAINED:]:
        parts.append(f"also {_listed(others)}")
    return "; ".join(parts)


def warnings_for(losses_by_owner: Mapping[str, Sequence[Loss]]) -> list[str]:
    """An owner is what has the schema, as in `the tool search`."""
    owners = [owner for owner, losses in losses_by_owner.items() if losses]
    explained = owners if len(owners) <= MOST_WARNINGS else owners[: MOST_WARNINGS - 1]
    warnings = [
        f"Not enforced in the schema of {owner}: {described(losses_by_owner[owner])}."
        for owner in explained
    ]
    if others := owners[len(explained) :]:
        warnings.append(f"Parts of {len(others)} more schemas are not enforced: {_listed(others)}.")
    return warnings


def _explained(losses: Sequence[Loss]) -> str:
    first = losses[0]
    more = len({loss.place for loss in losses}) - 1
    elsewhere = f" and {more} more" if more else ""
    return f"{first.subject} at {quoted(first.place)}{elsewhere} ({first.reason})"


def _listed(names: Sequence[str]) -> str:
    text = ", ".join(names)
    if len(text) <= _LONGEST_LIST:
        return text
    return text[:_LONGEST_LIST].rpartition(", ")[0] + " and others"
