"""The content of a message in any dialect, and the rule for what a model cannot see.

A dialect validates content as `Parts`, builds each message with `message_of`, and gives the whole
conversation to `check_attachments`. One that has no parts gives `message_of` its own pieces.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Annotated

from pydantic import BeforeValidator

from gateway.dialects.shared.documents import text_in_file
from gateway.dialects.shared.schema import JsonObject, Schema, validate
from gateway.errors import RequestError, quoted
from gateway.prompt.prompt import Attachment, AttachmentKind, Message, Role, awaits_more_text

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
MAX_PLACES_IN_A_WARNING = 3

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
            return Attachment("file", param, self.filename)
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
            yield Attachment("file", param, self.title)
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
            yield Attachment("part", param, str(part.get("type", "")))


def message_of(role: Role, pieces: Iterable[Piece], *, call_id: str | None = None) -> Message:
    texts = []
    attachments = []
    for piece in pieces:
        if isinstance(piece, Attachment):
            attachments.append(piece)
            texts.append(_note(piece))
        else:
            texts.append(piece)
    return Message(role, "\n".join(texts), call_id=call_id, attachments=attachments)


def check_attachments(messages: Sequence[Message]) -> list[str]:
    """Refuses what the user has just attached, and can remove. Returns warnings for the rest."""
    if question := _newest_question(messages):
        for attachment in question.attachments:
            # A part of an unknown type is the client's own, which its user cannot remove.
            if attachment.kind not in ("part", "encrypted reasoning"):
                raise _refusal(attachment)
    places_by_kind: dict[str, list[str]] = {}
    for message in messages:
        for attachment in message.attachments:
            places_by_kind.setdefault(attachment.kind, []).append(attachment.param)
    return [_warning(kind, places) for kind, places in places_by_kind.items()]


def listed(places: Sequence[str]) -> str:
    """For a warning, which must stay short however long the history is."""
    shown = ", ".join(places[:MAX_PLACES_IN_A_WARNING])
    if len(places) > MAX_PLACES_IN_A_WARNING:
        return f"{shown} and {len(places) - MAX_PLACES_IN_A_WARNING} more"
    return shown


def _newest_question(messages: Sequence[Message]) -> Message | None:
    """The user's message that the model is to answer, if it is not to go on from a tool's result.

    Of several in a row only the last counts: a client keeps a refused message, and adds another.
    """
    inputs = [message for message in messages if message.role != "system"]
    if inputs and awaits_more_text(inputs[-1]):
        inputs.pop()
    if not inputs or inputs[-1].role != "user":
        return None
    # A tool message holds only text, so clients put its picture in a user message of their own.
    follows_result = len(inputs) > 1 and inputs[-2].role == "tool"
    return None if follows_result else inputs[-1]


def _refusal(attachment: Attachment) -> RequestError:
    param = attachment.param
    if ".content[" in param:
        param += ".type"
    return RequestError(
        f"{attachment.param}: this model reads only text, so it cannot take this "
        f"{attachment.kind}. Remove it from the message, or send what it says as text.",
        param,
    )


def _note(attachment: Attachment) -> str:
    name = f" {quoted(attachment.name)}" if attachment.name else ""
    return f"[The {attachment.kind}{name} here is left out: you can read only text.]"


def _warning(kind: str, places: Sequence[str]) -> str:
    if kind == "encrypted reasoning":
        return f"Another server's encrypted reasoning is left out: {listed(places)}."
    if kind == "part":
        return f"A note stands for each part of an unknown type: {listed(places)}."
    return f"This model reads only text, so a note stands for each {kind}: {listed(places)}."


def _with_headings(text: str, *headings: str) -> str:
    return "\n".join([*filter(None, headings), text])
