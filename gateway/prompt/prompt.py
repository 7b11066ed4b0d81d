"""Conversations and prompts, in one form for all the APIs."""

import re
import secrets
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

from backends.protocol import Encoding, Floats, PictureLayout
from gateway.engine.job import Picture
from gateway.json_size import least_json_length
from gateway.reply.constraints import Reasoning, ReplyConstraints

Role = Literal["system", "user", "assistant", "tool"]
# A "part" is of an unknown type. Reasoning is not content, so it gets no note.
AttachmentKind = Literal["picture", "audio clip", "video", "file", "part", "encrypted reasoning"]
# It holds an attachment's place in a text. No template escapes it, and no client can guess one.
MARK = re.compile(r"attachment[0-9a-f]{32}")
AROUND_A_CALL = 30  # characters that a template adds, at least


@dataclass(frozen=True)
class ToolCall:
    id: str
    name: str
    arguments: str  # JSON, if the client kept it whole


@dataclass(frozen=True)
class PictureSource:
    """A picture as the request has it, unchecked."""

    data: str = field(repr=False)  # a data URL or base64, if it is inline
    detail: str = "auto"
    may_shrink: bool = True
    leads: bool = False  # it came beside the message's text, and is shown before that


@dataclass(frozen=True)
class Attachment:
    """A part of a message that is not text. The message's content has its mark in its place."""

    kind: AttachmentKind
    param: str  # where the request has it
    name: str = ""  # a file's name, or the unknown type
    source: PictureSource | None = None  # of a picture outside reasoning, or a file that is one
    mark: str = field(default_factory=lambda: f"attachment{secrets.token_hex(16)}")

    @property
    def is_picture(self) -> bool:
        return self.kind == "picture" or self.source is not None


@dataclass(frozen=True)
class ShownPicture:
    """An attachment that the model will see. Its mark is still in the message's content."""

    mark: str
    layout: PictureLayout
    rows: int
    digest: bytes
    prepare: Callable[[], Encoding[Floats]]
    is_animated: bool


@dataclass(frozen=True)
class Message:
    role: Role
    content: str
    name: str | None = None
    calls: Sequence[ToolCall] = ()
    call_id: str | None = None  # the call that a tool message answers
    reasoning: str = ""
    languages: Mapping[str, str] = field(default_factory=dict)  # source_lang_code, target_lang_code
    attachments: Sequence[Attachment] = ()  # until each has become a picture or a note
    pictures: Sequence[ShownPicture] = ()


def awaits_more_text(last: Message) -> bool:
    """Whether a conversation's last message is the start of the reply."""
    return last.role == "assistant" and not last.calls


@dataclass(frozen=True)
class Conversation:
    messages: Sequence[Message]
    ending: Literal["reply", "continue", "none"] = "reply"  # what follows the last message
    reasoning_effort: str | None = None
    template_variables: Mapping[str, Any] = field(default_factory=dict)
    constraints: ReplyConstraints = field(default_factory=ReplyConstraints)
    template_date: datetime | None = None  # what the template takes for now; None is the clock's
    takes_preamble: bool = True  # a Modelfile's SYSTEM and MESSAGE go before it

    def characters(self) -> int:
        """Of the text beside the tools. A picture counts by its rows, and not by its data."""
        texts = []
        for message in self.messages:
            texts += [message.content, message.reasoning, message.name or "", message.call_id or ""]
            for call in message.calls:
                texts += [call.id, call.name, call.arguments]
        variables = sum(map(least_json_length, self.template_variables.values()))
        wrapping = AROUND_A_CALL * sum(len(message.calls) for message in self.messages)
        return sum(map(len, texts)) + variables + wrapping + self.picture_rows()

    def picture_rows(self) -> int:
        return sum(picture.rows for message in self.messages for picture in message.pictures)


@dataclass(frozen=True)
class Prompt:
    ids: Sequence[int]
    strip_leading_space: bool = False  # the reply is a new text, rather than more of the prompt
    generation_prompt_length: int = (
        1  # the generation prompt's tokens, which the next turn may not repeat
    )
    reply_start: Sequence[int] = ()  # forced as the reply's first tokens, like NLLB's language
    reasoning: Reasoning = "over"
    system_length: int = 0  # leading tokens that the same system prompt and tools always give
    template_date: str | None = None  # pins the date that the template read, if it read one
    warnings: Sequence[str] = ()
    pictures: Sequence[Picture] = ()
