"""Conversations and prompts, in one form for all the APIs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

from gateway.reply.constraints import Reasoning, ReplyConstraints

Role = Literal["system", "user", "assistant", "tool"]
# A "part" is of an unknown type. Reasoning is not content, so it gets no note.
AttachmentKind = Literal["picture", "audio clip", "video", "file", "part", "encrypted reasoning"]


@dataclass(frozen=True)
class ToolCall:
    id: str
    name: str
    arguments: str  # JSON, if the client kept it whole


@dataclass(frozen=True)
class Attachment:
    """A part of a message that is not text. The message's content has a note in its place."""

    kind: AttachmentKind
    param: str  # where the request has it
    name: str = ""  # a file's name, or the unknown type


@dataclass(frozen=True)
class Message:
    role: Role
    content: str
    name: str | None = None
    calls: Sequence[ToolCall] = ()
    call_id: str | None = None  # the call that a tool message answers
    reasoning: str = ""
    languages: Mapping[str, str] = field(default_factory=dict)  # source_lang_code, target_lang_code
    attachments: Sequence[Attachment] = ()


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

    def characters(self) -> int:
        """Of the text beside the tools. A body can be far larger, since it holds pictures."""
        texts = [str(value) for value in self.template_variables.values()]
        for message in self.messages:
            texts += [message.content, message.reasoning, message.name or ""]
            texts += [call.name + call.arguments for call in message.calls]
        return sum(map(len, texts))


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
