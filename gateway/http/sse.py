"""A stream of events as server-sent events, framed so that every client's parser reads them.

The status has been sent before generation starts, so a failure is sent as an event.
"""

import logging
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

from pydantic_core import to_json
from sse_starlette import EventSourceResponse

from gateway.dialects.shared.schema import JsonObject
from gateway.dialects.shared.stream_encoder import Framing, StreamEncoder
from gateway.errors import GenerationError
from gateway.requests.events import Event

log = logging.getLogger(__name__)

DONE = b"data: [DONE]\n\n"


def sse_response(
    events: AsyncGenerator[Event], encoder: StreamEncoder, stall_timeout: float
) -> EventSourceResponse:
    return EventSourceResponse(
        _frames(events, encoder),
        sep="\n",
        ping_message_factory=_keep_alive,
        send_timeout=stall_timeout,
    )


async def _frames(events: AsyncGenerator[Event], encoder: StreamEncoder) -> AsyncGenerator[bytes]:
    """The frames of one event go to the socket in one write."""
    frame = _named_frame if encoder.framing is Framing.SSE_NAMED_BY_TYPE else _data_frame
    try:
        async with aclosing(events):
            if chunks := encoder.start():
                yield b"".join(map(frame, chunks))
            async for event in events:
                if chunks := encoder.encode(event):
                    yield b"".join(map(frame, chunks))
        if chunks := encoder.end():
            yield b"".join(map(frame, chunks))
        if encoder.framing is Framing.SSE_UNTIL_DONE:
            yield DONE
    except GenerationError as fault:
        yield b"".join(map(frame, encoder.fail(fault)))
    except Exception:
        log.exception("A stream failed")
        internal_error = GenerationError("The stream met an internal error.")
        yield b"".join(map(frame, encoder.fail(internal_error)))


def _data_frame(chunk: JsonObject) -> bytes:
    """Compact JSON has no line break, so it is always one `data` line."""
    return b"data: %b\n\n" % to_json(chunk)


def _named_frame(chunk: JsonObject) -> bytes:
    return b"event: %b\ndata: %b\n\n" % (str(chunk["type"]).encode(), to_json(chunk))


def _keep_alive() -> Any:  # the library takes bytes here, although its types do not say so
    """Continue's parser trips over the default comment, which starts with ": ping"."""
    return b": keep-alive\n\n"
