"""A reply's text in; reasoning, content and tool calls out. Chunking does not change the result."""

from dataclasses import dataclass
from functools import partial
from typing import Literal

from gateway.reply.constraints import Reasoning, ReplyConstraints, Tool, is_plain_text
from gateway.reply.formats import KeyValueFormat, ReplyFormat, to_json
from gateway.reply.reader import Reader, Reading

Kind = Literal["reasoning", "content", "call", "arguments"]


@dataclass(frozen=True)
class Event:
    """A `call` holds a tool's name; the `arguments` that follow it join to a JSON object."""

    kind: Kind
    text: str


class ReplyParser:
    def __init__(
        self, form: ReplyFormat, constraints: ReplyConstraints, reasoning: Reasoning
    ) -> None:
        self._reasoning_tags = form.reasoning
        self._calls = form.calls
        self._constraints = constraints
        self._tools = {tool.name: tool for tool in constraints.allowed_tools}
        self._has_grammar = bool(constraints.output_format or self._tools)
        self._reader = Reader()
        self._events: list[Event] = []
        self._reading = self._reply(reasoning)

    def add(self, text: str, *, last: bool) -> list[Event]:
        self._reader.text += text
        self._reader.ended = last
        next(self._reading, None)
        events = self._events
        self._events = []
        return events

    def _emit(self, kind: Kind, text: str) -> None:
        if text:
            self._events.append(Event(kind, text))

    def _reply(self, reasoning: Reasoning) -> Reading[None]:
        reader = self._reader
        if (yield from self._starts_with_reasoning(reasoning)):
            yield from self._reasoning()
            yield from self._tagged_answer()
        if (yield from self._content_before_calls()):
            yield from self._all_calls()
        else:
            yield from reader.skip(self._calls.content_open)
            yield from reader.until([], partial(self._emit, "content"))

    def _starts_with_reasoning(self, reasoning: Reasoning) -> Reading[bool]:
        if reasoning != "possible":
            return reasoning == "open"
        # A grammar may well ask a model that does not reason to write the same tags as content.
        if self._has_grammar and not self._reasoning_tags.native:
            return False
        return (yield from self._reader.skip(self._reasoning_tags.open))

    def _reasoning(self) -> Reading[None]:
        emit = partial(self._emit, "reasoning")
        yield from self._reader.skip_space()
        yield from self._reader.until([self._reasoning_tags.close], emit, trim=True)
        yield from self._reader.skip_space()

    def _tagged_answer(self) -> Reading[None]:
        """Drops the tags that some models put around the answer that follows their reasoning."""
        tags = self._reasoning_tags
        if self._has_grammar or not tags.answer_open:
            return
        if (yield from self._reader.skip(tags.answer_open)):
            yield from self._reader.until([tags.answer_close], partial(self._emit, "content"))

    def _content_before_calls(self) -> Reading[bool]:
        """Reads past the tag that opens the calls, and returns whether there was one."""
        if not self._tools:
            return False
        if self._calls.anchored or self._constraints.output_format:
            return (yield from self._reader.skip_any(self._calls.open))
        emit = partial(self._emit, "content")
        return (yield from self._reader.until(self._calls.open, emit, trim=True))

    def _all_calls(self) -> Reading[None]:
        reader = self._reader
        calls = self._calls
        yield from reader.skip(calls.lead)
        while True:
            yield from reader.skip(calls.before_name)
            tool = yield from self._name()
            if tool is None:
                return  # the reply was cut off, which its finish reason says
            self._emit("call", tool.name)
            if calls.pairs:
                yield from self._pairs(tool, calls.pairs)
            else:
                yield from reader.json(partial(self._emit, "arguments"))
            yield from reader.skip(calls.after_arguments)
            if not calls.separator:
                return
            has_next = yield from reader.skip(calls.separator)
            if not has_next:
                return

    def _name(self) -> Reading[Tool | None]:
        for tool in self._tools.values():
            spellings = [tool.name + after for after in self._calls.after_name]
            if (yield from self._reader.skip_any(spellings)):
                return tool
        return None

    def _pairs(self, tool: Tool, pairs: KeyValueFormat) -> Reading[None]:
        """Emits key-value pairs as a JSON object."""
        reader = self._reader
        emit = partial(self._emit, "arguments")
        is_first = True
        while (key := (yield from self._key(tool, pairs))) is not None:
            lead = "{" if is_first else ", "
            emit(f"{lead}{to_json(key)}: ")
            is_first = False
            if is_plain_text(tool.properties[key]):
                is_whole = yield from self._bare_string(pairs)
                if not is_whole:
                    return
            else:
                yield from reader.json(emit)
                yield from reader.skip(pairs.after_value)
            yield from reader.skip(pairs.between)
        yield from reader.skip_space()
        if reader.text:  # else the reply was cut off
            emit("{}" if is_first else "}")

    def _bare_string(self, pairs: KeyValueFormat) -> Reading[bool]:
        """Emits a value as a JSON string, and returns whether its end came."""

        def emit_escaped(text: str) -> None:
            self._emit("arguments", to_json(text)[1:-1])

        # `skip` left the white space that ends `after_key`. Any more belongs to the value.
        space_after_key = len(pairs.after_key) - len(pairs.after_key.rstrip())
        yield from self._reader.take(space_after_key + len(pairs.quote))
        self._emit("arguments", '"')
        is_whole = yield from self._reader.until([pairs.text_end], emit_escaped)
        if is_whole:
            self._emit("arguments", '"')
        return is_whole

    def _key(self, tool: Tool, pairs: KeyValueFormat) -> Reading[str | None]:
        for key in sorted(tool.properties, key=len, reverse=True):
            if (yield from self._reader.skip(f"{pairs.before_key}{key}{pairs.after_key}")):
                return key
        return None
