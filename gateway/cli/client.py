"""A small client of the OpenAI API, for the commands that talk to a server."""

import json
from collections.abc import Generator
from typing import Any

import httpx

from gateway.errors import ServerError
from gateway.http.access import configured_keys
from gateway.settings import Access


class Client:
    def __init__(
        self, url: str, settings: Access, model: str | None = None, **fields: object
    ) -> None:
        """`fields` go into the body of every streamed request."""
        keys = configured_keys(settings)
        self._model = model
        self._fields = fields
        self._url = url.rstrip("/").removesuffix("/v1")
        self._http = httpx.Client(timeout=httpx.Timeout(None, connect=10), trust_env=False)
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
                        raise ServerError(_error_message(event))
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


def _raise_for_status(response: httpx.Response) -> None:
    if response.is_success:
        return
    try:
        message = _error_message(json.loads(response.read()))
    except (ValueError, KeyError, TypeError):
        message = response.reason_phrase
    raise ServerError(f"HTTP {response.status_code}: {message}")


def _error_message(body: Any) -> str:
    error = body["error"]
    if isinstance(error, dict):
        return str(error.get("message"))
    return str(error)
