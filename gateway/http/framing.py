"""A stream's JSON objects on the wire, as server-sent events or as lines (NDJSON).

Both are framed so that every client's parser reads them.
"""

from collections.abc import AsyncGenerator, Callable, Sequence
from dataclasses import dataclass

from sse_starlette import EventSourceResponse

from gateway.dialects.shared.json_bytes import json_bytes
from gateway.dialects.shared.schema import JsonObject
from gateway.dialects.shared.stream_encoder import Framing


@dataclass(frozen=True)
class WireFormat:
    media_type: str
    frame: Callable[[JsonObject], bytes]
    after_success: bytes = b""

    def frames(self, chunks: Sequence[JsonObject]) -> bytes:
        """They go to the socket in one write."""
        return b"".join(map(self.frame, chunks))

    def response(self, writes: AsyncGenerator[bytes], stall_timeout: float) -> EventSourceResponse:
        """It ends when the client leaves or stops reading. Bytes pass through it unchanged."""
        return EventSourceResponse(
            writes,
            media_type=self.media_type,
            ping=0,  # its pings are comments, which clients do not count as signs of life
            send_timeout=stall_timeout,
        )


def _line(chunk: JsonObject) -> bytes:
    """Compact JSON has no line feed, but some clients also split lines at these three."""
    line = json_bytes(chunk)
    if not line.isascii():
        for character in "\x85\u2028\u2029":
            line = line.replace(character.encode(), b"\\u%04x" % ord(character))
    return line + b"\n"


def _data_frame(chunk: JsonObject) -> bytes:
    return b"data: %b\n" % _line(chunk)


def _named_frame(chunk: JsonObject) -> bytes:
    return b"event: %b\n%b" % (str(chunk["type"]).encode(), _data_frame(chunk))


WIRE_FORMATS = {
    Framing.SSE_UNTIL_DONE: WireFormat("text/event-stream", _data_frame, b"data: [DONE]\n\n"),
    Framing.SSE_NAMED_BY_TYPE: WireFormat("text/event-stream", _named_frame),
    Framing.NDJSON: WireFormat("application/x-ndjson", _line),
}
