"""Server-sent events, framed so that every client's parser reads them."""

import logging
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from typing import Any

import pydantic_core
from sse_starlette import EventSourceResponse

from gateway.api.errors import error_body
from gateway.errors import GenerationError

log = logging.getLogger(__name__)

Frames = AsyncGenerator[bytes]
DONE = b"data: [DONE]\n\n"


def frame(data: Any, event: str | None = None) -> bytes:
    """Compact JSON has no line break, so it is always one `data` line."""
    name = f"event: {event}\n".encode() if event else b""
    return name + b"data: " + pydantic_core.to_json(data) + b"\n\n"


def _openai_error(fault: GenerationError) -> bytes:
    return frame(error_body(fault))


def event_stream(
    frames: Frames, error_frame: Callable[[GenerationError], bytes] = _openai_error
) -> EventSourceResponse:
    """To an SDK, a stream that just ends is a success. So a failure is sent as an event."""

    async def guarded() -> Frames:
        try:
            async with aclosing(frames):
                async for item in frames:
                    yield item
        except GenerationError as fault:
            yield error_frame(fault)
        except Exception:
            log.exception("A stream failed")
            yield error_frame(GenerationError("The stream met an internal error."))

    # Continue's parser trips over the default comment, which starts with ": ping".
    return EventSourceResponse(guarded(), sep="\n", ping_message_factory=_keep_alive)


def _keep_alive() -> Any:
    return b": keep-alive\n\n"
