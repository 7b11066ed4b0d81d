"""A chat with a person: the banner, the /commands, and what to do when the context is full."""

import re

from gateway.cli.chat.conversation import Conversation
from gateway.cli.chat.editor import Editor, without_quotes
from gateway.cli.client import RefusedError
from gateway.cli.terminal import say, warn
from gateway.errors import ServerError

COMMAND = re.compile(r"/[A-Za-z?]*( .*)?")  # not a path such as /usr/bin, nor several lines
HELP = '''\
/clear        Forget the conversation, but not the system message
/exit, /bye   End the chat, as Ctrl-D does
/help, /?     Show this

Enter         Send. Pasted lines wait for it, and are one message
Alt-Enter     Start a new line (or Esc, then Enter). Or enclose several lines in """
Up, Down      Recall earlier messages; Ctrl-R searches them
Ctrl-C        Stop the reply, or drop what you have typed'''


def chat_interactively(conversation: Conversation, model_and_place: str) -> None:
    say(f"Chatting with {model_and_place}.")
    say("/help lists the commands and keys. Ctrl-D ends the chat.")
    editor = Editor()
    while True:
        try:
            text = editor.read()
            if text.rstrip().lower() in ("/exit", "/bye", "/quit"):
                return
            if COMMAND.fullmatch(text.rstrip()):
                _obey(text.rstrip(), conversation)
            elif (message := without_quotes(text)).strip():
                _ask(message, conversation)
        except EOFError:
            return
        except KeyboardInterrupt:
            say("Ctrl-D or /exit ends the chat.")


def _obey(command: str, conversation: Conversation) -> None:
    match command.lower():
        case "/help" | "/?":
            say(HELP)
        case "/clear":
            conversation.clear()
            say("The conversation is forgotten.")
        case _:
            say(f"There is no command {command}; see /help. To send it, put a space before it.")


def _ask(message: str, conversation: Conversation) -> None:
    """Half of the turns go at a time, which leaves room for replies and keeps the prefix cached."""
    count = len(conversation.turns)
    kept = count
    while True:
        try:
            conversation.ask(message, forget=count - kept)
            break
        except ServerError as fault:
            is_full = isinstance(fault, RefusedError) and fault.code == "context_length_exceeded"
            if not (is_full and kept):
                say(f"{fault} (Up recalls your message, and /clear starts again)")
                return
            kept //= 2
    if kept < count:
        warn(f"The context was full, so the oldest {count - kept} of {count} turns are forgotten.")
    say("")
