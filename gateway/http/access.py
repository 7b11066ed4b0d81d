"""Who may call: the key, and the checks that keep a web page from using this server."""

import hashlib
import hmac
import ipaddress
from collections.abc import Iterable
from urllib.parse import SplitResult, urlsplit

from starlette.datastructures import Headers

from backends.protocol import LoadError
from gateway.errors import RequestError, quoted
from gateway.settings import Access
from gateway.text import read_text

# Desktop chat apps run from origins like these, which no web page can have.
APP_SCHEMES = ("app", "tauri", "vscode-webview", "vscode-file")


def configured_keys(settings: Access) -> list[str]:
    if not settings.api_key_file:
        return settings.api_key
    lines = (line.strip() for line in read_text(settings.api_key_file).splitlines())
    keys = [line for line in lines if line and not line.startswith("#")]
    if not keys or not all(key.isascii() for key in keys):
        raise LoadError(f"{settings.api_key_file} must hold keys in ASCII, one on each line")
    return settings.api_key + keys


def keys_in_headers(headers: Headers) -> list[str]:
    bearer_key = ""
    scheme, _, credentials = headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        bearer_key = credentials.strip()
    return [bearer_key, headers.get("x-api-key", "")]


class AccessPolicy:
    def __init__(self, settings: Access) -> None:
        """Refuses settings that would open the server to the network by accident."""
        keys = configured_keys(settings)
        self._on_loopback = _is_loopback(settings.host)
        if not (keys or self._on_loopback or settings.allow_no_key):
            raise LoadError(
                f"Anyone who can reach {settings.host} could use this server. "
                "Set --api-key, or pass --allow-no-key if that is meant"
            )
        self._key_digests = [_digest(key) for key in keys]
        self._origins = {origin.lower().rstrip("/") for origin in settings.allow_origin}
        self._hosts = {_hostname(f"//{host}") for host in settings.allow_host}

    def check_host_and_origin(self, headers: Headers) -> None:
        authority = headers.get("host", "localhost").lower()
        host = _hostname(f"//{authority}")
        # A page can point a name of its own at this machine, and then counts as the same origin.
        if self._on_loopback and not self._is_known_host(host):
            raise RequestError(
                f"The host {quoted(host)} is not allowed; see --allow-host.", status=403
            )
        origin = headers.get("origin")
        if origin is not None and not self._is_allowed_origin(origin, authority, host):
            raise RequestError(
                f"The origin {quoted(origin)} is not allowed; see --allow-origin.", status=403
            )

    def is_from_another_site(self, headers: Headers) -> bool:
        """A page can send a GET with no Origin, as a picture or a frame. Browsers mark those."""
        if "origin" in headers or "*" in self._origins:
            return False
        is_script = headers.get("sec-fetch-mode") == "cors"  # with no Origin, a desktop app's
        return headers.get("sec-fetch-site") == "cross-site" and not is_script

    def tenant(self, offered_keys: Iterable[object]) -> str | None:
        """Names the key that was sent, or is None if none is ours. With no keys set, it is ""."""
        if not self._key_digests:
            return ""
        offered = [_digest(key) for key in offered_keys if isinstance(key, str)]
        matches = [
            ours
            for ours in self._key_digests
            for theirs in offered
            if hmac.compare_digest(ours, theirs)
        ]
        if not matches:
            return None
        # Not its place in the list: prefixes on disk outlast a restart, and the keys may change.
        return f"key-{matches[0].hex()}"

    def _is_known_host(self, host: str) -> bool:
        return _is_loopback(host) or host in self._hosts or "*" in self._hosts

    def _is_allowed_origin(self, origin: str, authority: str, host: str) -> bool:
        if origin.lower() in self._origins or "*" in self._origins:
            return True
        if _is_loopback(_hostname(origin)) or _split_url(origin).scheme in APP_SCHEMES:
            return True
        _, _, origin_authority = origin.lower().partition("://")
        if origin_authority != authority:
            return False
        # Our own page, unless a stranger has pointed the name here and no key would stop them.
        return self._is_known_host(host) or _is_ip_address(host) or bool(self._key_digests)


def _digest(key: str) -> bytes:
    """Digests are compared, so that the time tells nothing of a key's length either."""
    return hashlib.sha256(key.encode(errors="replace")).digest()


def _split_url(url: str) -> SplitResult:
    try:
        return urlsplit(url)
    except ValueError:
        return urlsplit("")


def _hostname(url: str) -> str:
    return _split_url(url).hostname or ""


def _is_loopback(host: str) -> bool:
    if _is_ip_address(host):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost" or host.endswith(".localhost")


def _is_ip_address(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True
