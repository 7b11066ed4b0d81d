"""What a tool returned, as text: a string, parts, a server tool's record, or any other JSON."""

from collections.abc import Iterator, Sequence

from gateway.dialects.shared.content import Piece, is_part, read_part
from gateway.dialects.shared.schema import JsonObject
from gateway.prompt.prompt import Attachment
from gateway.reply.formats import to_json

# These mean something only to the server that wrote them.
OPAQUE_KEYS = ("cache_control", "encrypted_content", "encrypted_stdout")


def read_result(content: object, param: str) -> Iterator[Piece]:
    match content:
        case str():
            yield content
        case list() if _holds_parts(content):
            for index, item in enumerate(content):
                yield from read_result(item, f"{param}[{index}]")
        case {"type": "web_fetch_result", "url": str(url), "content": document}:
            yield url
            yield from read_result(document, f"{param}.content")
        case {"tool_references": list(references)} if references:
            yield from read_result(references, f"{param}.tool_references")
        case dict() if is_part(content):
            yield from read_part(content, param)
        case dict() if _holds_bytes(content):
            yield Attachment("file", param)
        case dict():
            yield to_json(_readable(content))
        case _:
            yield to_json(content)


def _holds_parts(items: Sequence[object]) -> bool:
    """If not, it is the tool's own list, which the model should see as a list."""
    return all(
        isinstance(item, str) or (isinstance(item, dict) and "type" in item) for item in items
    )


def _holds_bytes(record: JsonObject) -> bool:
    """As MCP's resources and the AI SDK's media do. Base64 would only fill the context."""
    match record:
        case {"resource": {"blob": _}} | {"base64": _} | {"mediaType": _, "data": _}:
            return True
    return False


def _readable(record: JsonObject) -> JsonObject:
    return {key: value for key, value in record.items() if key not in OPAQUE_KEYS}
