"""A conversation, through the model's chat template, to token ids.

Only the template can write a special token. All that came from the client stays text.
"""

import secrets
from collections.abc import Mapping, Sequence
from importlib.resources import files
from typing import Any

from gateway.errors import RequestError, quoted
from gateway.prompt.prompt import Conversation, Message, Prompt
from gateway.prompt.sandbox import compile_template
from gateway.vocabulary import Vocabulary

RESERVED_VARIABLES = frozenset({"messages", "tools", "add_generation_prompt"})
PROBE = "stateroom-probe"


class ChatTemplate:
    def __init__(self, source: str | None, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._variables = dict(vocabulary.named_tokens)
        # The plain template has no end-of-turn token: the reply ends where the next turn begins.
        self.stops: Sequence[str] = () if source else ("\nUser:", "\nSystem:")
        if source is None:
            source = (files("templates") / "plain_chat.jinja").read_text(encoding="utf-8")
            self._variables["start"] = vocabulary.decode(vocabulary.encode("", framed=True))
        self.source = source
        self._template = compile_template(source)
        self._dropped_roles = {role for role in ("system", "tool") if self._drops(role)}

    def prompt(self, conversation: Conversation) -> Prompt:
        for index, message in enumerate(conversation.messages):
            if message.role in self._dropped_roles:
                raise RequestError(
                    f"This model's chat template would drop a {message.role} message.",
                    f"messages[{index}].role",
                )
        messages = [self._protected(_as_mapping(message)) for message in conversation.messages]
        variables = self._variables_for(conversation)
        if conversation.ending == "continue":
            return Prompt(self._vocabulary.encode(self._render_open(messages, variables)))

        history = self._render(messages, variables, cue=False)
        if conversation.ending == "none":
            return Prompt(self._vocabulary.encode(history))
        text = self._render(messages, variables, cue=True)
        cue = self._vocabulary.encode(text[len(history) :])
        return Prompt(self._vocabulary.encode(text), starts_text=True, cue_length=len(cue) + 1)

    def _variables_for(self, conversation: Conversation) -> dict[str, Any]:
        given = conversation.template_variables
        if reserved := sorted(given.keys() & (RESERVED_VARIABLES | self._variables.keys())):
            raise RequestError(
                f"The server sets the template variable {quoted(reserved[0])} itself.",
                "chat_template_kwargs",
            )
        return {**self._reasoning(conversation.reasoning_effort), **self._protected(given)}

    def _reasoning(self, effort: str | None) -> dict[str, Any]:
        if effort is None:
            return {}
        switches = {"reasoning_effort": effort, "enable_thinking": effort != "none"}
        known = {name: value for name, value in switches.items() if name in self.source}
        if not known and effort != "none":
            raise RequestError(
                "This model's chat template has no reasoning setting; leave the field out.",
                "reasoning_effort",
            )
        return known

    def _render_open(self, messages: list[Any], variables: Mapping[str, Any]) -> str:
        """Renders up to the end of the last message's content, without what closes the turn."""
        end = secrets.token_hex(8)
        *earlier, last = messages
        marked = {**last, "content": f"{last['content']}{end} "}
        text, found, rest = self._render([*earlier, marked], variables, cue=False).partition(end)
        if not found:
            raise RequestError("This model's chat template cannot continue a message.", "messages")
        return text if rest.startswith(" ") else text.rstrip()  # trim if the template does

    def _render(self, messages: list[Any], variables: Mapping[str, Any], *, cue: bool) -> str:
        fixed = {"messages": messages, "tools": None, "add_generation_prompt": cue}
        try:
            return self._template.render(
                {"documents": None, **variables, **self._variables, **fixed}
            )
        except Exception as fault:  # a template is a program, and can raise anything
            raise RequestError(
                f"This model's chat template rejects the messages: {fault}", "messages"
            ) from fault

    def _drops(self, role: str) -> bool:
        user, probe = {"role": "user", "content": "a"}, {"role": role, "content": PROBE}
        turns = [probe, user] if role == "system" else [user, user | {"role": "assistant"}, probe]
        try:
            return PROBE not in self._render(turns, {}, cue=True)
        except RequestError:
            return False  # it says so itself

    def _protected(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._vocabulary.protect(value)
        if isinstance(value, Mapping):
            return {self._protected(key): self._protected(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._protected(item) for item in value]
        return value


def _as_mapping(message: Message) -> dict[str, str]:
    named = {"name": message.name} if message.name else {}
    return {"role": message.role, "content": message.content, **named}
