"""The content of a message in any dialect.

A dialect validates content as `Parts`, and builds each message with `message_of`. One that has no
parts gives it pieces of its own. What becomes of an attachment is settled once the model is known.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Annotated

from pydantic import BeforeValidator

from gateway.dialects.shared.documents import text_in_file
from gateway.dialects.shared.picture_parts import data_in, file_attachment, picture_in
from gateway.dialects.shared.schema import JsonObject, Schema, validate
from gateway.errors import as_name
from gateway.prompt.prompt import Attachment, AttachmentKind, Message, Role

TEXT_ONLY = "Only text is supported"
TEXT_TYPES = ("text", "input_text", "output_text", "reasoning_text", "summary_text")
MEDIA_KINDS: dict[str, AttachmentKind] = {
    "image": "picture",
    "image_url": "picture",
    "input_image": "picture",
    "computer_screenshot": "picture",
    "audio": "audio clip",
    "audio_url": "audio clip",
    "input_audio": "audio clip",
    "output_audio": "audio clip",
    "video": "video",
    "video_url": "video",
    "input_video": "video",
}
FILE_TYPES = ("file", "input_file", "container_upload")
# Records of what a server did. They change the tools, or nothing.
SILENT_TYPES = ("tool_addition", "tool_removal", "mcp_tool_listing", "fallback", "compaction")

Piece = str | Attachment


def string_as_parts(content: object) -> object:
    """LangChain also leaves bare strings among the parts."""
    if isinstance(content, str):
        content = [content]
    if not isinstance(content, list):
        return content
    return [{"type": "text", "text": part} if isinstance(part, str) else part for part in content]


Parts = Annotated[list[JsonObject], BeforeValidator(string_as_parts)]


class Text(Schema):
    text: str


class File(Schema):
    filename: str = ""
    file_data: str = ""  # a data URL, or bare base64

    def to_piece(self, param: str) -> Piece:
        text = text_in_file(self.file_data)
        if text is None:
            data = self.file_data or data_in(self.model_extra)  # as LangChain has it
            return file_attachment(data, param, self.filename)
        return _with_headings(text, self.filename)


class DocumentSource(Schema):
    type: str = ""
    media_type: str = ""
    data: str = ""
    content: Parts = []


class Document(Schema):
    source: DocumentSource
    title: str = ""
    context: str = ""

    def to_pieces(self, param: str) -> Iterator[Piece]:
        source = self.source
        if source.type == "content":
            yield from filter(None, [self.title, self.context])
            yield from read_parts(source.content, f"{param}.source.content")
            return
        text: str | None = source.data
        if source.type != "text":
            text = text_in_file(source.data, source.media_type)
        if text is None:
            yield file_attachment(source.data, param, self.title, source.media_type)
        else:
            yield _with_headings(text, self.title, self.context)


class SearchResult(Schema):
    title: str = ""
    source: str = ""
    content: Parts = []


def read_parts(parts: Sequence[JsonObject], param: str) -> Iterator[Piece]:
    """`param` is the path of the list in the body."""
    for index, part in enumerate(parts):
        yield from read_part(part, f"{param}[{index}]")


def read_part(part: JsonObject, param: str) -> Iterator[Piece]:
    match part:
        case {"type": str(part_type)} if part_type in TEXT_TYPES:
            yield validate(Text, part, param).text
        case {"type": "refusal", "refusal": str(refusal)}:
            yield refusal
        case {"type": str(part_type)} if MEDIA_KINDS.get(part_type) == "picture":
            yield picture_in(part, param)
        case {"type": str(part_type)} if part_type in MEDIA_KINDS:
            yield Attachment(MEDIA_KINDS[part_type], param)
        case {"type": "file", "file": dict(file)}:
            yield validate(File, file, f"{param}.file").to_piece(param)
        case {"type": str(part_type)} if part_type in FILE_TYPES:
            yield validate(File, part, param).to_piece(param)
        case {"type": "document"}:
            yield from validate(Document, part, param).to_pieces(param)
        case {"type": "search_result"}:
            result = validate(SearchResult, part, param)
            yield from filter(None, [result.title, result.source])
            yield from read_parts(result.content, f"{param}.content")
        case {"type": "tool_reference", "tool_name": str(name)}:
            yield f"The tool {name} is ready to be called."
        case {"type": "compaction", "content": str(summary)}:
            yield summary
        case {"type": str(part_type)} if part_type in SILENT_TYPES:
            pass
        case {"text": str(text)}:
            yield text
        case _:
            yield Attachment("part", param, as_name(part.get("type", "")))


def message_of(role: Role, pieces: Iterable[Piece], *, call_id: str | None = None) -> Message:
    texts = []
    attachments = []
    for piece in pieces:
        if isinstance(piece, Attachment):
            attachments.append(piece)
            texts.append(piece.mark)
        else:
            texts.append(piece)
    return Message(role, "\n".join(texts), call_id=call_id, attachments=attachments)


def _with_headings(text: str, *headings: str) -> str:
    return "\n".join([*filter(None, headings), text])
