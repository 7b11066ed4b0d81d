"""The `warnings` of a reply: where it is less than what the request asked for."""

from collections.abc import Iterable, Sequence

from gateway.dialects.shared.schema import JsonObject, Schema
from gateway.errors import listed, quoted
from gateway.requests.plan import Plan
from gateway.requests.request import Input

LOST_CHARACTER = (
    "A character of the prompt or the reply is not in the model's vocabulary, and is lost."
)
NO_IMAGES_FIELD = "Only /api/chat reads a message's images; here, send"
ENDED_EARLY = "A reply is shorter than min_tokens, since its format or its tools allow no more."


def warnings_field(plan: Plan[Input], more: Sequence[str] = ()) -> JsonObject:
    """Empty if there are none. Some arise as the reply runs, so a stream's end must ask again."""
    warnings = [*plan.warnings, *more]
    if plan.usage.has_unknown_token:
        warnings.append(LOST_CHARACTER)
    if plan.usage.ended_before_min_tokens:
        warnings.append(ENDED_EARLY)
    if not warnings:
        return {}
    return {"warnings": warnings}


def unknown_names(kind: str, given: Schema) -> list[str]:
    """The warning for them, if any. To misspell an option, or misplace it, is a common mistake."""
    names = list(given.model_extra or ())
    if not names:
        return []
    return [f"These {kind} are unknown, and have no effect: {listed(names, quoted)}."]


def unread_images(images_by_message: Iterable[object], instead: str) -> list[str]:
    """The warning for Ollama's field in another dialect's messages, if any has it."""
    places = [f"messages[{at}].images" for at, images in enumerate(images_by_message) if images]
    if not places:
        return []
    return [f"{NO_IMAGES_FIELD} {instead}: {listed(places)}."]
