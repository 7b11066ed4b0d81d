"""A small client of the OpenAI API, for the commands that talk to a server."""

import json
from collections.abc import Generator
from typing import Any

import httpx

from gateway.api.access import configured_keys
from gateway.errors import ServerError
from gateway.settings import Access


class Client:
    def __init__(self, url: str, settings: Access, model: str | None = None) -> None:
        key = next(iter(configured_keys(settings)), None)
        self._model = {"model": model} if model else {}
        self._url = url.rstrip("/").removesuffix("/v1")
        self._headers = {"Authorization": f"Bearer {key}"} if key else {}
        self._http = httpx.Client(timeout=httpx.Timeout(None, connect=10), trust_env=False)

    def close(self) -> None:
        self._http.close()

    def get(self, path: str) -> Any:
        try:
            return _checked(
                self._http.get(self._url + path, headers=self._headers, timeout=10)
            ).json()
        except (httpx.HTTPError, httpx.InvalidURL, ValueError) as fault:
            raise ServerError(f"No usable answer from {self._url}: {fault}") from fault

    def stream(self, path: str, **body: Any) -> Generator[Any]:
        """Yields each event. Closing the generator hangs up."""
        request = {"json": {**self._model, **body, "stream": True}, "headers": self._headers}
        try:
            with self._http.stream("POST", self._url + path, **request) as response:  # type: ignore[arg-type]
                for line in _lines(_checked(response)):
                    if not line.startswith(b"data:"):
                        continue
                    if line[5:].strip() == b"[DONE]":
                        return
                    event = json.loads(line[5:])
                    if "error" in event:
                        raise ServerError(_message(event))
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


def _checked(response: httpx.Response) -> httpx.Response:
    if response.is_success:
        return response
    try:
        message = _message(json.loads(response.read()))
    except (ValueError, KeyError, TypeError):
        message = response.reason_phrase
    raise ServerError(f"HTTP {response.status_code}: {message}")


def _message(body: Any) -> str:
    error = body["error"]
    return str(error.get("message") if isinstance(error, dict) else error)
