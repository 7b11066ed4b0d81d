"""Chat for a model whose template takes a text with its two languages, as TranslateGemma's does."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from gateway.errors import RequestError, quoted
from gateway.prompt.prompt import Conversation, Message, Prompt
from gateway.prompt.sandbox import compile_template
from gateway.reply.formats import find_format
from gateway.translation.languages import resolve
from gateway.vocabulary import Vocabulary

_FIELDS = ("source_lang_code", "target_lang_code")
_HOW_TO_ASK = (
    "This model only translates. Use /translate, or give each user message the content "
    '[{"type": "text", "source_lang_code": "en", "target_lang_code": "de", "text": "..."}], '
    "or put those two codes in chat_template_kwargs."
)


class TranslatorTemplate:
    stops: Sequence[str] = ()

    def __init__(
        self, source: str, vocabulary: Vocabulary, languages: Collection[str] | None
    ) -> None:
        self.source = source
        self.format = find_format("")
        self._vocabulary = vocabulary
        self._languages = languages
        self._template = compile_template(source)

    def prompt(self, conversation: Conversation) -> Prompt:
        variables = conversation.template_variables
        if conversation.constraints.tools:
            raise RequestError("This model only translates, and cannot call tools.", "tools")
        if unknown := variables.keys() - _FIELDS:
            problem = f"This model's template has no variable {quoted(min(unknown))}."
            raise RequestError(problem, "chat_template_kwargs")

        turns = [
            self._turn(message, variables, f"messages[{index}]")
            for index, message in enumerate(conversation.messages)
        ]
        if conversation.ending == "continue":
            if turns[-1]["role"] != "assistant":
                raise RequestError("The last message cannot be continued.", "messages")
            text = self._render(turns[:-1], generation_prompt=True) + turns[-1]["content"]
        else:
            text = self._render(turns, generation_prompt=conversation.ending == "reply")
        ids = self._vocabulary.encode(text)
        return Prompt(ids, strip_leading_space=conversation.ending == "reply")

    def _turn(self, message: Message, variables: Mapping[str, Any], param: str) -> dict[str, Any]:
        text = self._vocabulary.escape_special_tokens(message.content)
        if message.role == "assistant" and not message.calls:
            return {"role": "assistant", "content": text}
        if message.role != "user":
            raise RequestError(
                f"{param} is neither a text nor its translation. {_HOW_TO_ASK}", param
            )
        item = {"type": "text", "text": text}
        for field in _FIELDS:
            code = message.languages.get(field) or variables.get(field)
            if not isinstance(code, str):
                raise RequestError(f"{param} has no {field}. {_HOW_TO_ASK}", param)
            item[field] = resolve(code, self._languages, field)
        return {"role": "user", "content": [item]}

    def _render(self, turns: list[dict[str, Any]], *, generation_prompt: bool) -> str:
        named_tokens = self._vocabulary.named_tokens
        try:
            return self._template.render(
                named_tokens, messages=turns, add_generation_prompt=generation_prompt
            )
        except Exception as error:  # a template is a program, and can raise anything
            raise RequestError(
                f"This model's chat template rejects the messages: {error}", "messages"
            ) from error
