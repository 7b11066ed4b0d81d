"""`stateroom ps`: what the running server has loaded, and what it is doing."""

from contextlib import closing, suppress
from datetime import UTC, datetime, timedelta
from typing import Any

from gateway.cli.client import Client, RefusedError
from gateway.cli.running_server import Card, NothingListensError, find_server, server_at
from gateway.cli.table import gigabytes, print_table, readable_size
from gateway.cli.terminal import say
from gateway.errors import ServerError
from gateway.settings import Settings

NEVER = timedelta(days=50 * 365)  # /api/ps gives a far date for a model that stays


def ps(url: str | None, settings: Settings) -> None:
    try:
        server = server_at(url, settings) if url else find_server(settings)
    except NothingListensError as fault:
        raise ServerError(f"{fault}. Start one with `stateroom serve`.") from fault
    with closing(server.client()) as client:
        status = client.get("/status")
        expiries = _expiries(client)

    requests = status.get("requests", [])
    rows = [("MODEL", "SIZE", "KIND", "BACKEND", "PRECISION", "CONTEXT", "UNLOADS", "STATE")]
    rows += [_model_row(card, expiries, requests) for card in status["models"] if card["loaded"]]
    if load := status.get("loading"):
        state = f"loading: {load['step'].replace('_', ' ')}, {load['seconds']:.0f} s"
        rows.append((load["model"], "-", "-", "-", "-", "-", "-", state))
    print_table(rows, right={1, 5})
    if requests:
        print()
        header = ("REQUEST", "MODEL", "ROUTE", "STAGE", "PROMPT", "REPLY", "SECONDS")
        print_table([header, *map(_request_row, requests)], right={4, 5, 6})
    say(f"\n{_summary(server.url, status)}")


def _expiries(client: Client) -> dict[str, datetime]:
    with suppress(RefusedError):  # an earlier release lacks the route
        models = client.get("/api/ps")["models"]
        return {model["name"]: datetime.fromisoformat(model["expires_at"]) for model in models}
    return {}


def _model_row(
    card: Card, expiries: dict[str, datetime], requests: list[Any]
) -> tuple[str, str, str, str, str, str, str, str]:
    name = card["id"]
    count = sum(request["model"] == name for request in requests)
    return (
        name,
        gigabytes(card["size"]),
        card["kind"],
        card["backend"],
        card["precision"],
        str(card["max_model_len"]),
        _unloads(expiries.get(name) or expiries.get(f"{name}:latest")),
        f"busy ({count})" if count else "idle",
    )


def _unloads(expiry: datetime | None) -> str:
    if expiry is None:
        return "-"
    left = expiry - datetime.now(UTC)
    if left > NEVER:
        return "never"
    seconds = max(left.total_seconds(), 0)
    for unit, length in (("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"in {seconds / length:.0f} {unit}"
    return f"in {seconds:.0f} s"


def _request_row(request: Any) -> tuple[object, ...]:
    return (
        request["id"],
        request["model"],
        request["route"],
        request["stage"],
        f"{request['read_tokens']}/{request['prompt_tokens']}",
        request["completion_tokens"],
        f"{request['seconds']:.1f}",
    )


def _summary(url: str, status: Any) -> str:
    memory = readable_size(status["resident_bytes"])
    cache = readable_size(status.get("leased_cache_bytes", 0) + status["prefix_cache_bytes"])
    budget = readable_size(status["cache_budget_bytes"])
    summary = f"The server at {url} takes {memory}. Its KV cache holds {cache} of {budget}."
    # The server lists only the requests that came with our key.
    if (unlisted := status["requests_in_flight"] - len(status.get("requests", []))) > 0:
        summary += f" Requests in flight with other keys: {unlisted:.0f}."
    return summary
