"""What Anthropic's clients expect of /v1/models, a path that they share with OpenAI's."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime

from gateway.catalog.catalog import Entry
from gateway.dialects.shared.schema import JsonObject
from gateway.errors import RequestError, quoted

LARGEST_PAGE = 1000


def is_anthropic_client(headers: Mapping[str, str]) -> bool:
    return "anthropic-version" in headers


def anthropic_fields(entry: Entry) -> JsonObject:
    context = entry.model.context if entry.model else None
    return {
        "type": "model",
        "display_name": entry.name,
        "created_at": f"{datetime.fromtimestamp(entry.created, UTC):%Y-%m-%dT%H:%M:%SZ}",
        "lifecycle": "active",
        "max_input_tokens": context,
        "max_tokens": context,
    }


def anthropic_page(
    entries: Sequence[Entry], query: Mapping[str, str]
) -> tuple[Sequence[Entry], JsonObject]:
    """The entries that the query asks for, and the fields that lead to the next page."""
    limit = _limit(query.get("limit", str(LARGEST_PAGE)))
    if "after_id" in query:
        entries = entries[_position(entries, query, "after_id") + 1 :]
    if "before_id" in query:
        entries = entries[: _position(entries, query, "before_id")]
        page = entries[-limit:]
    else:
        page = entries[:limit]
    return page, {
        "has_more": len(page) < len(entries),
        "first_id": page[0].name if page else None,
        "last_id": page[-1].name if page else None,
    }


def _limit(given: str) -> int:
    if given not in map(str, range(1, LARGEST_PAGE + 1)):
        raise RequestError(f"limit: {quoted(given)} is not from 1 to {LARGEST_PAGE}.", "limit")
    return int(given)


def _position(entries: Sequence[Entry], query: Mapping[str, str], param: str) -> int:
    names = [entry.name for entry in entries]
    if query[param] not in names:
        raise RequestError(f"{param}: {quoted(query[param])} is not in the list.", param)
    return names.index(query[param])
