"""Who may call: the key, and the checks that keep a web page from using this server."""

import hashlib
import hmac
import ipaddress
from collections.abc import Iterable
from urllib.parse import urlsplit

from starlette.datastructures import Headers

from backends.protocol import LoadError
from gateway.errors import RequestError, quoted
from gateway.settings import Access
from gateway.text import read_text

# Desktop chat apps run from origins like these, which no web page can have.
APP_SCHEMES = ("app", "tauri", "vscode-webview", "vscode-file")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")


def configured_keys(settings: Access) -> list[str]:
    if not settings.api_key_file:
        return settings.api_key
    lines = (line.strip() for line in read_text(settings.api_key_file).splitlines())
    keys = [line for line in lines if line and not line.startswith("#")]
    if not keys or not all(key.isascii() for key in keys):
        raise LoadError(f"{settings.api_key_file} must hold keys in ASCII, one on each line")
    return settings.api_key + keys


class Gate:
    def __init__(self, settings: Access) -> None:
        keys = configured_keys(settings)
        self._on_loopback = is_loopback(settings.host)
        if not (keys or self._on_loopback or settings.allow_no_key):
            raise LoadError(
                f"Anyone who can reach {settings.host} could use this server. "
                "Set --api-key, or pass --allow-no-key if that is meant"
            )
        self._digests = [_digest(key) for key in keys]
        self._origins = {origin.lower().rstrip("/") for origin in settings.allow_origin}
        self._hosts = {_parts(f"//{host}")[1] for host in settings.allow_host}

    def check_caller(self, headers: Headers) -> None:
        authority = headers.get("host", "localhost").lower()
        host = _parts(f"//{authority}")[1]
        known_host = is_loopback(host) or bool({host, "*"} & self._hosts)
        # A page can point a name of its own at this machine, and then counts as the same origin.
        if self._on_loopback and not known_host:
            raise RequestError(
                f"The host {quoted(host)} is not allowed; see --allow-host.", status=403
            )
        if (origin := headers.get("origin")) is None:
            return
        scheme, origin_host = _parts(origin)
        own = origin.lower().partition("://")[2] == authority and (
            known_host or _is_address(host) or bool(self._digests)
        )
        local = is_loopback(origin_host) or scheme in APP_SCHEMES
        if not (own or local or {origin.lower(), "*"} & self._origins):
            raise RequestError(
                f"The origin {quoted(origin)} is not allowed; see --allow-origin.", status=403
            )

    def tenant(self, offered: Iterable[object]) -> str | None:
        """Names the key that was sent, if it is one of ours."""
        if not self._digests:
            return ""
        digests = [_digest(key) for key in offered if isinstance(key, str)]
        matches = [
            i
            for i, ours in enumerate(self._digests)
            for d in digests
            if hmac.compare_digest(ours, d)
        ]
        return f"key-{matches[0]}" if matches else None


def keys_in(headers: Headers) -> list[str]:
    scheme, _, token = headers.get("authorization", "").partition(" ")
    return [token.strip() if scheme.lower() == "bearer" else "", headers.get("x-api-key", "")]


def _digest(key: str) -> bytes:
    """Digests are compared, so that the time tells nothing of a key's length either."""
    return hashlib.sha256(key.encode(errors="replace")).digest()


def _parts(url: str) -> tuple[str, str]:
    try:
        parts = urlsplit(url)
    except ValueError:
        return "", ""
    return parts.scheme, parts.hostname or ""


def _is_address(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True
