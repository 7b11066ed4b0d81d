"""The arguments of earlier calls as objects, which is all that most templates can write.

A call that was cut off stays in a client's history. Its text is shown under one key, so that the
other calls keep the form that the model knows.
"""

import json
from contextlib import suppress
from typing import Any

from gateway.json_size import json_depth
from gateway.prompt.rewrites import Messages
from gateway.reply.formats import as_object
from gateway.surrogates import mend_json, surrogate_warning

BROKEN_KEY = "invalid_json"
BROKEN_WARNING = (
    f"Where an earlier call's arguments are no JSON object, the model sees them as {BROKEN_KEY}."
)
DEEPEST = 64  # templates write arguments by recursion


def arguments_as_object(arguments: str) -> dict[str, Any]:
    values = _parsed(arguments)
    if values is None:
        return {BROKEN_KEY: arguments}
    return values


def argument_warnings(messages: Messages) -> list[str]:
    texts = [call.arguments for message in messages for call in message.calls]
    warnings = []
    if any(_parsed(text) is None for text in texts):
        warnings.append(BROKEN_WARNING)
    if any(mend_json(text) != text for text in map(_encoded_once, texts)):
        warnings.append(surrogate_warning("the arguments of earlier calls"))
    return warnings


def _parsed(arguments: str) -> dict[str, Any] | None:
    values = as_object(mend_json(_encoded_once(arguments)))
    if values is None or json_depth(values) > DEEPEST:
        return None
    return values


def _encoded_once(arguments: str) -> str:
    """Some clients encode the arguments' text as JSON again."""
    if arguments.startswith('"{'):
        with suppress(ValueError):
            return str(json.loads(mend_json(arguments)))
    return arguments
