"""Renders a question and a sample reply. Each text in them is a word that no template holds."""

from collections.abc import Mapping, Sequence
from typing import Any

from jinja2 import Template

from gateway.prompt.derive.compare import after_common_start, common_start, without_start
from gateway.prompt.prompt import Message, ToolCall
from gateway.prompt.turns import CallStyle, as_turn, with_text_as_part
from gateway.reply.constraints import Tool
from gateway.reply.formats import ReasoningFormat, to_json

QUESTION = "samplequestion"
ANSWER = "sampleanswer"
THOUGHT = "samplethought"
SEQUEL = "samplesequel"  # the text of the turn after the reply
NAMES = ("samplenamea", "samplenameb")
KEYS = ("samplekeya", "samplekeyb")
NUMBER_KEY = "samplekeyc"

_TYPES = {**dict.fromkeys(KEYS, "string"), NUMBER_KEY: "integer"}
_PROPERTIES = {key: {"type": name, "description": "A value."} for key, name in _TYPES.items()}
_PARAMETERS = {"type": "object", "properties": _PROPERTIES, "required": []}
TOOLS = [Tool(name, "A tool.", _PARAMETERS) for name in NAMES]


def calling(*arguments: Mapping[str, Any], content: str = "", reasoning: str = "") -> Message:
    """A reply with a call for each set of arguments."""
    calls = [
        ToolCall(name, name, to_json(values))
        for name, values in zip(NAMES, arguments, strict=False)
    ]
    return Message("assistant", content, calls=calls, reasoning=reasoning)


class Samples:
    """A rendering is empty if the template rejects the sample."""

    def __init__(self, template: Template, token_variables: Mapping[str, str]) -> None:
        self._template = template
        self._token_variables = token_variables
        self._tools: Sequence[Tool] = TOOLS
        self.needs_reasoning_field = False  # in each of the assistant's turns, if only empty
        self.needs_parts = False  # SmolVLM's template drops a content that is a string
        if QUESTION not in self.render():
            self.needs_parts = True  # for the next rendering to try
            self.needs_parts = _shows_only_text_of_parts(self.render())
        if not self.generation_prompt():
            self._tools = ()
        answer = [Message("assistant", ANSWER)]
        if not self.after_question(answer):
            self.needs_reasoning_field = True  # for the next rendering to try
            self.needs_reasoning_field = bool(self.after_question(answer))

    def render(
        self,
        messages: Sequence[Message] = (),
        style: CallStyle = "object arguments",
        tools: Sequence[Tool] = (),
        **variables: Any,
    ) -> str:
        conversation = [Message("user", QUESTION), *messages]
        turns = [as_turn(message, style, self.needs_reasoning_field) for message in conversation]
        if self.needs_parts:
            turns = [with_text_as_part(turn) for turn in turns]
        context = {
            "documents": None,
            "add_generation_prompt": not messages,
            **variables,
            **self._token_variables,
            "messages": turns,
            "tools": [tool.declaration() for tool in tools] or None,
        }
        try:
            return self._template.render(context)
        except Exception:  # a template is a program, and can raise anything
            return ""

    def after_question(
        self, messages: Sequence[Message], style: CallStyle = "object arguments", **variables: Any
    ) -> str:
        return self.render(messages, style, self._tools, **variables).partition(QUESTION)[2]

    def generation_prompt(self, **variables: Any) -> str:
        return self.after_question((), **variables)

    def written(
        self,
        messages: Sequence[Message],
        reasoning: ReasoningFormat,
        style: CallStyle = "object arguments",
    ) -> str:
        """From where the model would begin the first message, after any empty reasoning."""
        text = self.after_question(messages, style)
        prompt = self.generation_prompt()
        header = common_start(text, prompt)
        if _after_reasoning(after_common_start(prompt, text), reasoning).strip():
            # The prompt is not how a turn begins, so a plain answer must show that.
            plain = self.after_question([Message("assistant", ANSWER)]).partition(ANSWER)[0]
            header = max(header, common_start(text, plain), key=len)
        return _after_reasoning(text.removeprefix(header), reasoning)


def _shows_only_text_of_parts(rendered: str) -> bool:
    """Quotes mean that the list itself was printed."""
    return QUESTION in rendered and f"'{QUESTION}'" not in rendered


def _after_reasoning(text: str, reasoning: ReasoningFormat) -> str:
    return without_start(without_start(text, reasoning.open), reasoning.close)
