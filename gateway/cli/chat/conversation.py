"""A chat's turns so far. Each request sends them all."""

from dataclasses import dataclass, field

from gateway.cli.client import Client
from gateway.cli.reply import Message, Reply, opening_messages, write_printable
from gateway.errors import ServerError

Turn = tuple[Message, Message]  # the user's message, and the reply


@dataclass
class Conversation:
    client: Client
    system: str
    max_tokens: object  # the limit that the client sends, if any
    turns: list[Turn] = field(default_factory=list)

    def clear(self) -> None:
        self.turns = []

    def ask(self, text: str, *, forget: int = 0) -> None:
        """Prints the reply. The oldest `forget` turns are left out, for good if that succeeds."""
        kept = self.turns[forget:]
        asked = {"role": "user", "content": text}
        earlier = [message for turn in kept for message in turn]
        reply = Reply(write_printable, shows_reasoning=True)
        try:
            reply.stream(self.client, [*opening_messages(self.system), *earlier, asked])
        except KeyboardInterrupt:  # it ends the reply, and not the chat
            if not reply.text:
                print()
                return
        except ServerError:
            if reply.text:
                print()
            raise
        print(flush=True)
        reply.report(self.max_tokens)
        self.turns = [*kept, (asked, {"role": "assistant", "content": reply.text})]
