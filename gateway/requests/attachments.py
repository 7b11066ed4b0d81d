"""What becomes of the parts of a conversation that are not text.

A picture is shown, if the model can see and the file can be read. Any other part is refused if the
user has just attached it, and so can remove it. Elsewhere it becomes a note, with a warning.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import regex

from gateway.cancellation import CheckWanted, always_wanted
from gateway.catalog.description import Description
from gateway.catalog.model import Model
from gateway.errors import RequestError, listed, quoted
from gateway.pictures.fault import Fault
from gateway.pictures.reader import PictureReader
from gateway.prompt.prompt import (
    MARK,
    Attachment,
    Conversation,
    Message,
    ShownPicture,
    awaits_more_text,
)
from gateway.requests.shown_pictures import Viewer
from gateway.text import is_long

# A part of an unknown type is the client's own, which its user cannot remove.
NEVER_REFUSED = ("part", "encrypted reasoning")
FIRST_FRAME = "The model sees only the first frame of an animation"
_MARK_ON_ITS_LINE = regex.compile(rf"\n?({MARK.pattern})\n?")

Views = Mapping[str, ShownPicture | Fault]  # by mark; empty for a model that cannot see


def read_attachments(
    conversation: Conversation,
    model: Model,
    reader: PictureReader,
    tenant: str,
    check_wanted: CheckWanted = always_wanted,
) -> tuple[Conversation, list[str]]:
    """The conversation as the model gets it, and warnings of what it does not get."""
    messages = conversation.messages
    new = just_attached(messages)
    refuse_unsupported(new, model)
    attachments = [attachment for message in messages for attachment in message.attachments]
    views: Views = {}
    if model.vision and model.sees:
        viewer = Viewer(model.vision, reader, tenant, check_wanted)
        views = viewer.view([each for each in attachments if each.is_picture], len(new))
        for picture in new:
            if isinstance(fault := views[picture.mark], Fault):
                problem = f"{picture.param}: this picture {fault.problem}. {fault.remedy}."
                raise RequestError(problem, picture.param, code=fault.code)

    places: dict[str, list[str]] = {}
    for attachment in attachments:
        if warning := _warning(attachment, views, model.sees):
            places.setdefault(warning, []).append(attachment.param)
    resolved = [_resolved(message, views, model.sees) for message in messages]
    warnings = [f"{warning}: {listed(params)}." for warning, params in places.items()]
    return replace(conversation, messages=resolved), warnings


def refuse_unsupported(new: Sequence[Attachment], model: Model | Description) -> None:
    """Refuses a new attachment of a kind that the model cannot take."""
    for attachment in new:
        if model.sees and attachment.is_picture:
            continue
        param = attachment.param
        if ".content[" in param:
            param += ".type"
        problem = (
            f"{attachment.param}: this model reads only {_readable(model.sees)}, so it cannot take "
            f"this {attachment.kind}. Remove it from the message, or send what it says as text."
        )
        if attachment.is_picture and model.vision_refusal:
            problem += f" Why it takes no pictures: {model.vision_refusal}."
        raise RequestError(problem, param)


def just_attached(messages: Sequence[Message]) -> list[Attachment]:
    question = _newest_question(messages)
    if question is None:
        return []
    return [each for each in question.attachments if each.kind not in NEVER_REFUSED]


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


def _resolved(message: Message, views: Views, sees: bool) -> Message:
    if not message.attachments:
        return message
    notes = {}
    pictures = {}
    leading = []
    for attachment in message.attachments:
        view = views.get(attachment.mark)
        if not isinstance(view, ShownPicture):
            notes[attachment.mark] = _note(attachment, view, sees)
            continue
        pictures[attachment.mark] = view
        if attachment.source and attachment.source.leads:
            leading.append(attachment.mark)

    def with_notes(text: str) -> str:
        return MARK.sub(lambda found: notes.get(found[0], found[0]), text)

    def without_line_breaks(found: regex.Match[str]) -> str:
        """They only joined the parts, and a template sets a picture off in its own way."""
        mark = found[1]
        if mark in leading:
            return ""
        return mark if mark in pictures else found[0]

    content = with_notes(message.content)
    content = _MARK_ON_ITS_LINE.sub(without_line_breaks, content, concurrent=is_long(content))
    return replace(
        message,
        content="".join([*leading, content]),
        reasoning=with_notes(message.reasoning),
        attachments=(),
        pictures=list(pictures.values()),
    )


def _note(attachment: Attachment, fault: Fault | None, sees: bool) -> str:
    name = f" {quoted(attachment.name)}" if attachment.name else ""
    reason = f"it {fault.problem}" if fault else f"you can read only {_readable(sees)}"
    return f"[The {attachment.kind}{name} here is left out: {reason}.]"


def _warning(attachment: Attachment, views: Views, sees: bool) -> str | None:
    view = views.get(attachment.mark)
    if isinstance(view, ShownPicture):
        return FIRST_FRAME if view.is_animated else None
    if view:
        return f"A note stands for each picture that {view.problem}"
    if attachment.kind == "encrypted reasoning":
        return "Another server's encrypted reasoning is left out"
    if attachment.kind == "part":
        return "A note stands for each part of an unknown type"
    return f"This model reads only {_readable(sees)}, so a note stands for each {attachment.kind}"


def _readable(sees: bool) -> str:
    return "text and pictures" if sees else "text"
