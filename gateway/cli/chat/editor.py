"""The prompt at which a message is typed or pasted."""

from prompt_toolkit import PromptSession
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.output import create_output

QUOTES = '"""'  # as in Ollama, they enclose a message of several lines


class Editor:
    """Its history is kept in memory only, since it is what the user wrote."""

    def __init__(self) -> None:
        self._session: PromptSession[str] = PromptSession(
            ">>> ",
            multiline=True,
            prompt_continuation="... ",
            key_bindings=_key_bindings(),
            enable_suspend=True,
            output=create_output(always_prefer_tty=True),  # so that `chat | tee` gets only replies
        )

    def read(self) -> str:
        """Raises EOFError for Ctrl-D, and KeyboardInterrupt for Ctrl-C."""
        return self._session.prompt()


def without_quotes(text: str) -> str:
    if not _is_enclosed(text):
        return text
    return text.rstrip().removeprefix(QUOTES).removesuffix(QUOTES).strip("\n")


def _is_enclosed(text: str) -> bool:
    """Pasted Python may begin and end with a docstring, and must keep its quotes."""
    return text.startswith(QUOTES) and text.rstrip().endswith(QUOTES) and text.count(QUOTES) == 2


def _key_bindings() -> KeyBindings:
    keys = KeyBindings()

    @keys.add("enter")
    def send(event: KeyPressEvent) -> None:
        buffer = event.current_buffer
        if buffer.text.startswith(QUOTES) and buffer.text.count(QUOTES) % 2:
            buffer.insert_text("\n")
        else:
            buffer.validate_and_handle()

    @keys.add("escape", "enter")
    def new_line(event: KeyPressEvent) -> None:
        event.current_buffer.insert_text("\n")

    return keys
