"""The ways in which a request can fail. Each API formats these errors in its own way."""

import os
import re
from collections.abc import Callable, Sequence
from itertools import islice
from pathlib import Path
from reprlib import Repr

MAX_PLACES_IN_A_WARNING = 3
_FOLDERS = re.compile(r"""(?<![\w:/.-])(?:~|\.\.?|[A-Za-z]:)?(?:[/\\][^/\\\s'"]+)+[/\\]""")
_PICTURE_DATA = re.compile(r"data:image/|iVBORw0KGg|[/_]9j[/_]|R0lGOD|UklGR")


class RequestError(Exception):
    """The request cannot be served as it stands. Raised before the model has said anything."""

    def __init__(
        self, message: str, param: str | None = None, *, code: str | None = None, status: int = 400
    ) -> None:
        super().__init__(message)
        self.param = param
        self.code = code
        self.status = status


class ContextOverflowError(RequestError):
    """A prompt is too long. It has its numbers, so that a dialect can word it for its clients."""

    def __init__(self, message: str, param: str, *, tokens: int, limit: int) -> None:
        super().__init__(message, param, code="context_length_exceeded")
        self.tokens = tokens  # of a huge prompt, only those that were counted
        self.limit = limit  # always less than `tokens`


class TextTooLongError(RequestError):
    """A prompt has too many characters to be worth tokenizing."""

    def __init__(self, param: str, limit: int) -> None:
        problem = f"{param} is over the limit of {limit} characters"
        message = f"{problem}, which --max-prompt-length sets. Shorten it."
        super().__init__(message, param, code="limit_exceeded")


class GenerationError(Exception):
    """A request that was accepted could not be finished. Its client is shown no path of ours."""

    def __init__(self, message: str, status: int = 500, *, code: str | None = None) -> None:
        super().__init__(without_paths(message))
        self.status = status
        self.code = code


class ModelUnavailableError(GenerationError):
    """A model that is offered cannot be loaded. That is the server's fault, whoever asked."""

    def __init__(self, message: str) -> None:
        super().__init__(message, status=503, code="model_not_loaded")


class ServerError(Exception):
    """A command's request to a server failed. The message is one line, for the user."""


class _ReprWithoutPictures(Repr):
    def repr_str(self, x: str, level: int) -> str:
        if _PICTURE_DATA.search(x[: self.maxstring]):
            return "<a picture's data>"
        return super().repr_str(x, level)

    def repr_dict(self, x: dict[object, object], level: int) -> str:
        shown = islice(x.items(), self.maxdict + 1)  # or it would sort all the keys
        return super().repr_dict(dict(shown), level)


def quoted(value: object) -> str:
    """A user's value, made short and safe for a message or a log line."""
    short = _ReprWithoutPictures()
    short.maxstring = 80
    return short.repr(value)


def as_name(value: object) -> str:
    """For what should be a string, such as a type or an id, in a history that is never refused."""
    return value if isinstance(value, str) else quoted(value)


def listed(places: Sequence[str], write: Callable[[str], str] = str) -> str:
    """For a warning, which must stay short however long the history is."""
    shown = ", ".join(map(write, places[:MAX_PLACES_IN_A_WARNING]))
    if len(places) > MAX_PLACES_IN_A_WARNING:
        return f"{shown} and {len(places) - MAX_PLACES_IN_A_WARNING} more"
    return shown


def without_paths(message: str, *folders: Path) -> str:
    """For a client, who gets a file's name but not its place. `folders` may have spaces."""
    for folder in map(str, (*folders, os.path.expanduser("~"))):  # noqa: PTH111 - it never raises
        message = message.replace(folder, folder.replace(" ", "_"))
    return _FOLDERS.sub("", message)
