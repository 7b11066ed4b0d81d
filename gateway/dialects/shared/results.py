"""What a tool returned, as text: a string, parts, a server tool's record, or any other JSON.

A result is never refused, since it stays in the history. A tool's own data may look like a part,
so only the whole shape of one counts.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import regex

from gateway.dialects.shared.content import FILE_TYPES, MEDIA_KINDS, TEXT_TYPES, Piece, read_part
from gateway.dialects.shared.json_text import json_text
from gateway.dialects.shared.picture_parts import data_in, file_attachment
from gateway.dialects.shared.schema import JsonObject
from gateway.errors import RequestError
from gateway.prompt.prompt import AttachmentKind
from gateway.text import is_long

# These mean something only to the server that wrote them.
OPAQUE_KEYS = ("cache_control", "encrypted_content", "encrypted_stdout")
# Types that a tool's own records have too, as in a list of search hits.
COMMON_WORDS = ("image", "audio", "video")
BYTES_KEYS = ("data", "base64", "file_id")
# How the base64 of a file begins. It would fill the context, and so end the conversation.
FILE_SIGNATURES: dict[str, AttachmentKind] = {
    "iVBORw0KGg": "picture",  # PNG
    "/9j/": "picture",  # JPEG
    "R0lGOD": "picture",  # GIF
    "UklGR": "file",  # WebP and WAV
    "JVBERi": "file",  # PDF
}
# A short one stays, since it costs little and may be part of a file that the model is to edit.
ENCODED_FILE = regex.compile(
    rf"(?<![A-Za-z0-9+/])(?P<signature>{'|'.join(FILE_SIGNATURES)})[A-Za-z0-9+/]{{1000,}}=*"
)


def read_result(content: object, param: str) -> Iterator[Piece]:
    match content:
        case str():
            yield from _without_encoded_files(content, param)
        case list() if _holds_parts(content):
            for index, item in enumerate(content):
                yield from read_result(item, f"{param}[{index}]")
        case {"type": "web_fetch_result", "url": str(url), "content": document}:
            yield url
            yield from read_result(document, f"{param}.content")
        case {"tool_references": list(references)} if references:
            yield from read_result(references, f"{param}.tool_references")
        case {"type": str(part_type), "text": str(text)} if part_type in TEXT_TYPES:
            yield from _without_encoded_files(text, param)
        case dict() if pieces := _read_as_part(content, param):
            yield from pieces
        case dict() if _holds_bytes(content):
            yield file_attachment(data_in(content), param)
        case _:
            yield from _without_encoded_files(json_text(_readable(content)), param)


def _without_encoded_files(text: str, param: str) -> Iterator[Piece]:
    """Where a result must be text, clients send the JSON of a tool's parts, bytes and all."""
    start = 0
    for file in ENCODED_FILE.finditer(text, concurrent=is_long(text)):
        yield text[start : file.start()]
        yield replace(file_attachment(file[0], param), kind=FILE_SIGNATURES[file["signature"]])
        start = file.end()
    yield text[start:]


def _holds_parts(items: Sequence[object]) -> bool:
    """If not, it is the tool's own list, which the model should see as a list."""
    return all(
        isinstance(item, str) or (isinstance(item, dict) and "type" in item) for item in items
    )


def _read_as_part(record: JsonObject, param: str) -> list[Piece]:
    """Empty if it is no part."""
    if not _has_shape_of_part(record):
        return []
    try:
        return list(read_part(record, param))
    except RequestError:
        return []


def _has_shape_of_part(record: JsonObject) -> bool:
    match record:
        case {"type": str(part_type)} if part_type in COMMON_WORDS:
            has_bytes = any(isinstance(record.get(key), str) for key in BYTES_KEYS)
            return has_bytes or isinstance(record.get("source"), dict)
        case {"type": str(part_type)} if part_type in MEDIA_KINDS:
            return True
        case {"type": str(part_type)} if part_type in FILE_TYPES:
            has_file = any(key in record for key in ("file_data", "file_id", "file_url"))
            return has_file or isinstance(record.get("file"), dict)
        case (
            {"type": "document", "source": {"type": str()}}
            | {"type": "search_result", "source": str(), "content": list()}
            | {"type": "tool_reference", "tool_name": str()}
            | {"type": "refusal", "refusal": str()}
        ):
            return True
    return False


def _holds_bytes(record: JsonObject) -> bool:
    """As MCP's resources, LangChain's files and the AI SDK's media do."""
    match record:
        case (
            {"resource": {"blob": str()}}
            | {"type": str(), "base64": str()}
            | {"mediaType": str(), "data": str()}
        ):
            return True
    return False


def _readable(data: object) -> object:
    if not isinstance(data, dict):
        return data
    return {key: value for key, value in data.items() if key not in OPAQUE_KEYS}
