"""A small client of the OpenAI API, for the commands that talk to a server."""

import json
import ssl
from collections.abc import Generator
from contextlib import suppress
from typing import Any

import httpx

from gateway.errors import ServerError
from gateway.http.access import configured_keys
from gateway.settings import Access


class RefusedError(ServerError):
    """The server answered with an error."""

    def __init__(self, message: str, *, status: int | None, code: object) -> None:
        super().__init__(f"HTTP {status}: {message}" if status else message)
        self.status = status  # None if a stream had begun
        self.code = code


class Client:
    def __init__(
        self,
        url: str,
        settings: Access,
        model: str | None = None,
        trust: ssl.SSLContext | None = None,
        /,
        **fields: object,
    ) -> None:
        """`fields` go into the body of every streamed request."""
        keys = configured_keys(settings)
        self._model = model
        self._fields = fields
        self._url = url.rstrip("/").removesuffix("/v1")
        self._http = httpx.Client(
            timeout=httpx.Timeout(None, connect=10),
            verify=trust or _usual_trust(url, settings),
            trust_env=False,
        )
        if keys:
            self._http.headers["Authorization"] = f"Bearer {keys[0]}"

    def close(self) -> None:
        self._http.close()

    def get(self, path: str) -> Any:
        try:
            response = self._http.get(self._url + path, timeout=10)
            _raise_for_status(response)
            return response.json()
        except (httpx.HTTPError, httpx.InvalidURL, ValueError) as fault:
            raise ServerError(f"No usable answer from {self._url}: {fault}") from fault

    def post(self, path: str, **body: object) -> Any:
        if self._model:
            body.setdefault("model", self._model)
        try:
            response = self._http.post(self._url + path, json=body)
            _raise_for_status(response)
            return response.json()
        except (httpx.HTTPError, httpx.InvalidURL, ValueError) as fault:
            raise ServerError(f"No usable answer from {self._url}: {fault}") from fault

    def stream(self, path: str, **body: object) -> Generator[Any]:
        """Yields each event. Closing the generator hangs up."""
        body = {**self._fields, **body, "stream": True}
        if self._model:
            body.setdefault("model", self._model)
        try:
            with self._http.stream("POST", self._url + path, json=body) as response:
                _raise_for_status(response)
                for line in _lines(response):
                    if not line.startswith(b"data:"):
                        continue
                    data = line.removeprefix(b"data:").strip()
                    if data == b"[DONE]":
                        return
                    event = json.loads(data)
                    if "error" in event:
                        raise _refusal(event, None)
                    yield event
        except (httpx.HTTPError, httpx.InvalidURL, ValueError) as fault:
            raise ServerError(f"No usable answer from {self._url}: {fault}") from fault
        raise ServerError("The stream ended before it was complete")


def _lines(response: httpx.Response) -> Generator[bytes]:
    """httpx's own also breaks at U+2028 and its like, which JSON strings may hold."""
    rest = b""
    for chunk in response.iter_bytes():
        *lines, rest = (rest + chunk).split(b"\n")
        yield from lines


def _usual_trust(url: str, settings: Access) -> ssl.SSLContext:
    """The public authorities, and the configured certificate, which may be self-signed."""
    if not url.lower().startswith("https:"):
        return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # reading the authorities takes time
    trust = httpx.create_ssl_context(trust_env=False)
    if settings.ssl_certfile:
        with suppress(OSError):  # if it was needed, the handshake will say so
            trust.load_verify_locations(settings.ssl_certfile)
    return trust


def _raise_for_status(response: httpx.Response) -> None:
    if response.is_success:
        return
    try:
        refusal = _refusal(json.loads(response.read()), response.status_code)
    except (ValueError, KeyError, TypeError):
        refusal = RefusedError(response.reason_phrase, status=response.status_code, code=None)
    raise refusal


def _refusal(body: Any, status: int | None) -> RefusedError:
    error = body["error"]
    if isinstance(error, dict):
        return RefusedError(str(error.get("message")), status=status, code=error.get("code"))
    return RefusedError(str(error), status=status, code=None)
