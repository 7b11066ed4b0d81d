"""Chat for an encoder-decoder, which knows no turns: the source is text, with no role labels."""

import re
from collections.abc import Sequence

from gateway.errors import RequestError
from gateway.prompt.prompt import Conversation, Prompt
from gateway.reply.formats import find_format
from gateway.vocabulary import Vocabulary

_LEADING_TAG = re.compile(r"\s*(?P<tag><2[\w-]+>|>>\w+<<)(?P<text>.*)", re.DOTALL)


class EncoderDecoderTemplate:
    stops: Sequence[str] = ()
    source = None

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self.format = find_format("")

    def prompt(self, conversation: Conversation) -> Prompt:
        """The system text and the last user message. A language tag may lead either."""
        if conversation.messages[-1].role != "user" or conversation.ending == "continue":
            raise RequestError("For this model, the last message must be a user's.", "messages")
        if conversation.constraints.tools:
            raise RequestError("An encoder-decoder cannot call tools.", "tools")
        if conversation.template_variables:
            raise RequestError("This model has no chat template.", "chat_template_kwargs")

        system = [message for message in conversation.messages if message.role == "system"]
        tag = ""
        texts = []
        for message in (*system, conversation.messages[-1]):
            tagged = _LEADING_TAG.fullmatch(message.content)
            if tagged and self._vocabulary.find(tagged["tag"]) is not None:
                tag = tagged["tag"]
                texts.append(tagged["text"])
            else:
                texts.append(message.content)
        protected = [self._vocabulary.escape_special_tokens(text.strip()) for text in texts]
        source = " ".join(filter(None, [tag, *protected]))
        return Prompt(
            self._vocabulary.encode(source, add_special_tokens=True), strip_leading_space=True
        )
