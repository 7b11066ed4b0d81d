"""A real server whose model follows a script, since a small model cannot be relied on to act.

Asked to read a file, it calls the client's tool for that. Given the result, it reports the code
words in its whole prompt and counts its earlier reports. So a right answer shows that the client
ran the tool, and that the history reached the model.
"""

import json
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from tests.support.scripted import ScriptedBackend, scripted_model
from tests.support.servers import serve_models
from tests.support.templates import real_template

CONTEXT = 131072  # a token is a byte here
SLOW = "Take your time."  # in a question, this makes its prompt slow to read
SLOW_SECONDS = 12

QUESTION = re.compile(r"Read the file (\w+\.txt)")
EDIT = re.compile(r"Copy the code words to (\w+\.txt)")
CODE_WORD = re.compile(r"code-[0-9a-f]{8}")
REPORT = re.compile(r"Report \d+:")
# The arguments that read a file, by the tool's name.
READERS = {
    "exec_command": '{"cmd": "cat %s"}',  # Codex
    "bash": '{"command": "cat %s"}',  # opencode
    "read_file": '{"name": "%s"}',
}


def report(number: int, code_words: Sequence[str]) -> str:
    return f"Report {number}: {' '.join(code_words)}"


def reply_to(prompt: str) -> str:
    thought = "<think>\nLet me see.\n</think>\n\n"
    # Its own reports repeat the words, and must not stand in for a result that was lost.
    told = re.sub(r"Report \d+:[ \w-]*", "", prompt)
    code_words = list(dict.fromkeys(CODE_WORD.findall(told)))
    answer = report(len(REPORT.findall(prompt)) + 1, code_words)
    if edit := EDIT.search(prompt):  # aider has no tools, and takes a whole file from the text
        return f"{thought}{edit[1]}\n```\n{answer}\n```"

    questions = list(QUESTION.finditer(prompt))
    tool = next((name for name in READERS if f'"name": {json.dumps(name)}' in prompt), None)
    if not (questions and tool):
        return "Hello there."
    if "<tool_response>" in prompt[questions[-1].end() :]:
        return thought + answer
    arguments = READERS[tool] % questions[-1][1]
    return f'{thought}<tool_call>\n{{"name": "{tool}", "arguments": {arguments}}}\n</tool_call>'


class ScriptedAgent(ScriptedBackend):
    def _feed(self, span: Any) -> Any:
        prompt = bytes(token for token in span.cache.prompt if token < 256).decode()
        self.script = list(reply_to(prompt).encode())
        is_reading = span.position < len(span.cache.prompt)
        if is_reading and SLOW in prompt and "<tool_response>" not in prompt.rpartition(SLOW)[2]:
            time.sleep(SLOW_SECONDS * len(span.tokens) / len(span.cache.prompt))
        return super()._feed(span)


@contextmanager
def scripted_server() -> Iterator[str]:
    """Gives the base URL."""
    model = scripted_model(ScriptedAgent(context=CONTEXT), template=real_template("qwen3"))
    with serve_models(model) as client:
        yield f"{client.url}/v1"
