"""The tags in which a template renders reasoning, and the variable that turns it on."""

from dataclasses import replace
from typing import Any

from gateway.prompt.derive.compare import after_common_start, between, common_start, without_end
from gateway.prompt.derive.samples import ANSWER, NAMES, THOUGHT, Samples, calling
from gateway.prompt.prompt import Message
from gateway.reply.formats import ReasoningFormat
from gateway.reply.patterns import TAG

_SWITCHES = ("enable_thinking", "thinking")


def reasoning_switch(samples: Samples) -> str:
    for name in _SWITCHES:
        if _prompt(samples, name, on=True) != _prompt(samples, name, on=False):
            return name
    return _SWITCHES[0]


def derive_reasoning(samples: Samples, switch: str, listed: ReasoningFormat) -> ReasoningFormat:
    """The listed format, with the template's own tags if it shows any."""
    on: dict[str, Any] = {switch: True}
    text = samples.after_question([Message("assistant", ANSWER, reasoning=THOUGHT)], **on)
    to_answer = between(text, THOUGHT, ANSWER)
    if to_answer is None:
        return listed
    closing = _closing(samples, switch, to_answer)
    opening = _opening(samples, switch, text.partition(THOUGHT)[0], closing)
    if not opening or not closing:
        return listed
    return replace(listed, open=opening, close=closing, native=True)


def _prompt(samples: Samples, switch: str, *, on: bool) -> str:
    variables: dict[str, Any] = {switch: on}
    return samples.render(**variables)


def _opening(samples: Samples, switch: str, before_thought: str, closing: str) -> str:
    prompts = [samples.generation_prompt(**{switch: on}) for on in (True, False)]
    # Either prompt may stop short of the tag. One that the template rejected is empty.
    rests = [after_common_start(before_thought, prompt).strip() for prompt in prompts if prompt]
    if opening := min(filter(None, rests), key=len, default=""):
        return opening
    # Both write it, so only its being a tag tells it from the turn's header.
    last_tags = TAG.findall(before_thought)[-1:]
    left_open = without_end(prompts[0], closing).rstrip()
    return next((tag for tag in last_tags if left_open.endswith(tag)), "")


def _closing(samples: Samples, switch: str, to_answer: str) -> str:
    """Leaves out the marks that open an answer, since calls may come in its place."""
    on: dict[str, Any] = {switch: True}
    plain = samples.after_question([Message("assistant", ANSWER)], **on).partition(ANSWER)[0]
    answer_open = after_common_start(plain, samples.generation_prompt(**on))
    closing = without_end(to_answer, answer_open)
    if closing.strip() and closing != to_answer:
        return closing.strip()
    with_call = samples.after_question([calling({}, reasoning=THOUGHT)], **on)
    to_call = between(with_call, THOUGHT, NAMES[0]) or ""
    return (common_start(to_answer, to_call) or to_answer).strip()
