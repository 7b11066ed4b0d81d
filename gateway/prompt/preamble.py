"""What a model's author puts before every conversation, as a Modelfile's SYSTEM and MESSAGE do."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

from gateway.prompt.prompt import Conversation, Message


@dataclass(frozen=True)
class Preamble:
    system: str = ""  # for a conversation that begins with none of its own
    messages: Sequence[Message] = ()

    def before(self, conversation: Conversation) -> Conversation:
        if not (conversation.takes_preamble and (self.system or self.messages)):
            return conversation
        given = conversation.messages
        systems = list(takewhile(lambda message: message.role == "system", given))
        rest = given[len(systems) :]
        if self.system and not systems:
            systems = [Message("system", self.system)]
        return replace(conversation, messages=[*systems, *self.messages, *rest])
