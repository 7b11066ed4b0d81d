"""`stateroom chat`, on a real terminal and in a pipe."""

import threading
from contextlib import contextmanager

from tests.support.servers import COMMAND
from tests.support.terminal import on_terminal

ENTER = "\r"
UP = "\x1b[A"
CTRL_C = "\x03"
CTRL_D = "\x04"


@contextmanager
def chatting(*arguments):
    with on_terminal(*COMMAND, "chat", *arguments) as terminal:
        wait_for_prompt(terminal, 1)
        yield terminal


def wait_for_prompt(terminal, number):
    terminal.wait_until(
        lambda: terminal.text.count(">>>") == number and terminal.text.endswith(">>>")
    )


def send(terminal, keys):
    """Returns once the next prompt is there."""
    prompts = terminal.text.count(">>>")
    terminal.type(keys)
    wait_for_prompt(terminal, prompts + 1)


def contents(body):
    return [message["content"] for message in body["messages"]]


def test_pasted_and_typed_lines_are_one_message_which_history_recalls(serve_chat, bodies):
    server = serve_chat("Fine.\x1b[2J")
    pasted = "/clear\n\tdef f():\n\n  pass"
    with chatting() as terminal:
        assert f"Chatting with acme/Scripted at {server.url}." in terminal.text
        terminal.paste(pasted)
        terminal.wait_for("pass")
        assert bodies == []
        send(terminal, ENTER)
        send(terminal, f"one\x1b{ENTER}two{ENTER}")
        send(terminal, f'"""three{ENTER}{ENTER}four"""{ENTER}')
        send(terminal, f"/usr/bin is what?{ENTER}")
        terminal.type(UP)
        terminal.wait_until(lambda: terminal.text.endswith("what?"))
        send(terminal, ENTER)
        terminal.type(CTRL_D)
        assert terminal.exit_status() == 0
    asked = [pasted, "one\ntwo", "three\n\nfour", "/usr/bin is what?", "/usr/bin is what?"]
    assert contents(bodies[-1])[::2] == asked
    assert terminal.text.count("Fine.[2J") == 5


def test_commands_are_obeyed_and_never_sent(serve_chat, bodies):
    server = serve_chat()
    with chatting("--system", "Be brief.", "--url", server.url) as terminal:
        assert "Chatting with acme/Scripted at" in terminal.text
        for line in ("first", "/help", "/set parameter", "", "/clear", " /set"):
            send(terminal, line + ENTER)
        terminal.type("/bye" + ENTER)
        assert terminal.exit_status() == 0
    assert list(map(contents, bodies)) == [["Be brief.", "first"], ["Be brief.", " /set"]]
    assert "Alt-Enter" in terminal.text
    assert "There is no command /set parameter" in terminal.text


def test_ctrl_c_drops_the_line_or_stops_the_reply_and_the_chat_goes_on(serve_chat, bodies):
    server = serve_chat("abcdefgh")
    server.backend.gate = threading.Semaphore(3)
    with chatting() as terminal:
        send(terminal, "dropped" + CTRL_C)
        terminal.type("first" + ENTER)
        terminal.wait_for("abc")
        send(terminal, CTRL_C)
        server.backend.gate.release(100)
        send(terminal, "second" + ENTER)
        terminal.type("/exit" + ENTER)
        assert terminal.exit_status() == 0
    assert list(map(contents, bodies)) == [["first"], ["first", "abc", "second"]]


def test_a_full_context_forgets_the_oldest_turns_aloud_but_none_for_a_refused_message(
    serve_chat, bodies
):
    serve_chat("Yes.", context=150)
    a, b, c = (letter * 30 for letter in "abc")
    with chatting() as terminal:
        for message in (a, b, "z" * 160):
            send(terminal, message + ENTER)
        assert "maximum context length is 150" in terminal.text
        assert "forgotten" not in terminal.text
        send(terminal, c + ENTER)
    assert "the oldest 1 of 2 turns are forgotten" in terminal.text
    assert contents(bodies[-1]) == [b, "Yes.", c]


def test_with_no_server_the_banner_says_that_the_model_is_loaded_here(tiny):
    with chatting(tiny("llama"), "--max-tokens", 2) as terminal:
        assert "No server runs at http://127.0.0.1:" in terminal.text
        assert f"Chatting with {tiny('llama')} in this process." in terminal.text
        assert "Loading" not in terminal.text
        send(terminal, "Hi" + ENTER)
        assert "cut off, at --max-tokens 2" in terminal.text
        terminal.type(CTRL_D)
        assert terminal.exit_status() == 0


def test_each_piped_line_is_a_turn_and_only_clear_is_a_command(stateroom, serve_chat, bodies):
    serve_chat("Yes.")
    result = stateroom("chat", stdin=b'"""one\n\n/bye\n/clear\n/help')
    assert (result.status, result.out, result.err) == (0, "Yes.\n" * 3, "")
    assert list(map(contents, bodies)) == [['"""one'], ['"""one', "Yes.", "/bye"], ["/help"]]


def test_a_pipe_that_fills_the_context_fails_and_forgets_nothing(stateroom, serve_chat):
    serve_chat("Yes.", context=100)
    result = stateroom("chat", stdin=b"a" * 50 + b"\n" + b"b" * 50)
    assert (result.status, result.out) == (1, "Yes.\n")
