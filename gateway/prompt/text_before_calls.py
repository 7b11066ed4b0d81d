"""Keeps a reply's text before its calls, for a template that puts it elsewhere.

Gemma 4's writes it after their results, and then closes the turn and opens none. gpt-oss's takes it
for analysis, or rejects it. So the template gets such a message without its text, and with a marker
in the first call's name that says where the text belongs.
"""

import re
import secrets
from collections.abc import Callable
from dataclasses import replace

from gateway.prompt.derive.samples import ANSWER, NAMES, SEQUEL, Samples, calling
from gateway.prompt.prompt import Message
from gateway.prompt.rewrites import Messages
from gateway.reply.formats import ReplyFormat


def writes_text_after_results(samples: Samples) -> bool:
    result = Message("tool", SEQUEL, name=NAMES[0], call_id=NAMES[0])
    text = samples.after_question([calling({}, content=ANSWER), result])
    return ANSWER in text.partition(SEQUEL)[2]


def with_text_before_calls(
    messages: Messages, form: ReplyFormat, render: Callable[[Messages], str]
) -> str:
    opening = form.calls.open[0]  # what the template writes before the first call's name
    text_open, text_close = form.text.before_calls or ("", "")
    marker = secrets.token_hex(8)
    texts = {}
    marked = []
    for index, message in enumerate(messages):
        if message.calls and message.content:
            texts[index] = text_open + message.content + text_close
            first, *others = message.calls
            first = replace(first, name=f"{marker}{index}_{first.name}")
            message = replace(message, content="", calls=[first, *others])
        marked.append(message)

    def restored(found: re.Match[str]) -> str:
        return texts[int(found[2])] + opening if found[1] else ""

    return re.sub(rf"({re.escape(opening)})?{marker}(\d+)_", restored, render(marked))
