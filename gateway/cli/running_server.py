"""Finds the user's own server, at the configured address.

Any program may hold that port. It gets the key only once it answers as Stateroom does, and a
prompt only once it has also listed Stateroom's models.
"""

import re
import ssl
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

import httpx

from backends.protocol import LoadError
from gateway.cli.client import Client, RefusedError
from gateway.errors import ServerError
from gateway.settings import Access

PROBE_SECONDS = 3
LOOPBACK_OF_WILDCARD = {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::": "::1"}
CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----.+?-----END CERTIFICATE-----", re.DOTALL)

Card = dict[str, Any]  # a model, as /v1/models lists it


class NoServerError(ServerError):
    """No Stateroom server can be used there. The message says why."""


class NothingListensError(NoServerError):
    """The port is free."""


@dataclass(frozen=True)
class RunningServer:
    url: str
    settings: Access
    trust: ssl.SSLContext | None
    cards: list[Card]

    def client(self, model: str | None = None, /, **fields: object) -> Client:
        return Client(self.url, self.settings, model, self.trust, **fields)

    def card(self, name: str) -> Card | None:
        """By any name that the server knows it by, such as the hub id behind an alias."""
        for card in self.cards:
            if card["id"] == name:
                return card
        short_names = {card["id"].rpartition("/")[2].casefold() for card in self.cards}
        if name.casefold() not in short_names and _is_a_vendors(name):
            return None  # the server would answer with its default, which is another model
        with closing(self.client()) as client:
            try:
                return dict(client.get(f"/v1/models/{quote(name, safe='')}"))
            except RefusedError:
                return None


def find_server(settings: Access) -> RunningServer:
    """Raises NoServerError."""
    if not settings.port:
        raise NothingListensError("No server runs on port 0")
    url = _configured_url(settings)
    try:
        trust = _trust_only(settings.ssl_certfile)
        _check_health(url, trust)
        return server_at(url, settings, trust)
    except LoadError as fault:  # a key or a certificate that only the server's user may read
        raise NoServerError(f"The server at {url} cannot be asked. {fault}") from fault


def server_at(url: str, settings: Access, trust: ssl.SSLContext | None = None) -> RunningServer:
    """Raises NoServerError."""
    with closing(Client(url, settings, None, trust)) as client:
        try:
            listing = client.get("/v1/models")
        except RefusedError as fault:
            if fault.status == httpx.codes.UNAUTHORIZED:
                raise NoServerError(f"The server at {url} needs another --api-key") from fault
            raise NoServerError(f"The server at {url} lists no models ({fault})") from fault
        except ServerError as fault:
            raise NoServerError(str(fault)) from fault
    cards = listing.get("data") if isinstance(listing, dict) else None
    if not (isinstance(cards, list) and cards and all(map(_is_ours, cards))):
        raise _not_stateroom(url)
    return RunningServer(url, settings, trust, cards)


def _configured_url(settings: Access) -> str:
    scheme = "https" if settings.ssl_certfile else "http"
    host = LOOPBACK_OF_WILDCARD.get(settings.host, settings.host)
    if ":" in host:
        host = f"[{host}]"
    return f"{scheme}://{host}:{settings.port}"


def _trust_only(certfile: Path | None) -> ssl.SSLContext:
    """The server must show this very certificate, which need not be for the address we use."""
    trust = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if certfile is None:
        return trust
    trust.check_hostname = False
    trust.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    try:
        # The later ones are authorities, who sign for others too.
        first = CERTIFICATE.search(certfile.read_text(errors="replace"))
        if not first:
            raise LoadError(f"{certfile} holds no certificate")
        trust.load_verify_locations(cadata=first[0])
    except OSError as fault:
        raise LoadError(f"Cannot read {certfile}: {fault.strerror}") from fault
    return trust


def _check_health(url: str, trust: ssl.SSLContext) -> None:
    """Only the headers are read, since another program's body might never end."""
    try:
        with httpx.stream(
            "GET", f"{url}/health", timeout=PROBE_SECONDS, verify=trust, trust_env=False
        ) as response:
            headers = response.headers
    except httpx.TimeoutException as fault:
        raise NoServerError(f"Nothing answers at {url}; a server may be starting") from fault
    except httpx.ConnectError as fault:
        if "SSL" in str(fault):
            raise NoServerError(f"What runs at {url} lacks the configured certificate") from fault
        raise NothingListensError(f"No server runs at {url}") from fault
    except (httpx.HTTPError, httpx.InvalidURL) as fault:
        raise NoServerError(f"What runs at {url} is not Stateroom, or needs TLS") from fault
    if "x-request-id" not in headers or headers.get("x-content-type-options") != "nosniff":
        raise _not_stateroom(url)
    if not response.is_success:
        raise NoServerError(f"The server at {url} answers with HTTP {response.status_code}")


def _is_a_vendors(name: str) -> bool:
    from gateway.catalog.names import VENDOR_NAME  # slow to import, and seldom needed

    return bool(VENDOR_NAME.match(name.casefold()))


def _is_ours(card: object) -> bool:
    return isinstance(card, dict) and card.get("owned_by") == "stateroom"


def _not_stateroom(url: str) -> NoServerError:
    return NoServerError(f"What runs at {url} is not Stateroom")
