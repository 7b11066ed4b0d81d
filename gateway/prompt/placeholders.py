"""A conversation with a unique word for each text, to see which of them a template drops."""

import re
from dataclasses import replace

from gateway.prompt.pictures import MarkedPictures
from gateway.prompt.prompt import MARK, Message, ToolCall
from gateway.prompt.rewrites import Messages
from gateway.reply.constraints import ToolDeclaration
from gateway.reply.formats import to_json

PLACEHOLDER = re.compile(r"stateroom\d+mark")
PLACEHOLDER_KEY = "stateroom_key"


class Probe:
    def __init__(
        self,
        messages: Messages,
        tools: list[ToolDeclaration],
        pictures: MarkedPictures,
        *,
        is_continued: bool,
    ) -> None:
        self._pictures = pictures
        self._marks: dict[str, str] = {}  # each picture's, by the placeholder just before it
        self._placeholders: list[str] = []
        self.messages = [self._message(message) for message in messages]
        self.tools = [self._tool(tool) for tool in tools]
        self._end = ""  # where the prompt is cut, if its last message is continued
        last = self.messages[-1]
        if is_continued and not last.calls:
            self._end = self._placeholder()
            self.messages[-1] = replace(last, content=last.content + self._end)

    def is_whole_in(self, text: str) -> bool:
        if self._end:
            # Mistral's templates join the assistant's messages, and write all their calls last.
            before, end, _ = text.partition(self._end)
            text = before + end
        # Single quotes mean that the arguments were printed as a Python dict, not as JSON.
        prints_python = f"{{'{PLACEHOLDER_KEY}'" in text
        found = PLACEHOLDER.findall(text)
        # Markers are all alike, so only the texts beside them show that none has changed places.
        marks = [self._marks[placeholder] for placeholder in found if placeholder in self._marks]
        keeps_pictures = marks == self._pictures.marks_in(text)
        return set(found).issuperset(self._placeholders) and keeps_pictures and not prints_python

    def _placeholder(self) -> str:
        self._placeholders.append(f"stateroom{len(self._placeholders)}mark")
        return self._placeholders[-1]

    def _message(self, message: Message) -> Message:
        content = self._placeholder() if message.content else ""
        marks = self._pictures.marks_in(message.content)
        content = "".join(map(self._picture, marks)) + content
        if message.role == "system":
            # Its text can steer the template: SmolLM3's /system_override drops the tools.
            content = MARK.sub("", message.content) + content
        calls = [self._call(call) for call in message.calls]
        reasoning = "thought" if message.reasoning else ""
        return replace(message, content=content, calls=calls, reasoning=reasoning)

    def _picture(self, mark: str) -> str:
        placeholder = self._placeholder()
        self._marks[placeholder] = mark
        return placeholder + mark

    def _call(self, call: ToolCall) -> ToolCall:
        arguments = to_json({PLACEHOLDER_KEY: self._placeholder()})
        return replace(call, name=self._placeholder(), arguments=arguments)

    def _tool(self, tool: ToolDeclaration) -> ToolDeclaration:
        return tool | {"function": tool["function"] | {"name": self._placeholder()}}
