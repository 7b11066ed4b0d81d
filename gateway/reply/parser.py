"""A reply's text in; reasoning, content and tool calls out. Chunking does not change the result."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Literal

from gateway.reply.arguments import arguments_shape
from gateway.reply.constraints import Reasoning, ReplyConstraints, Tool
from gateway.reply.formats import ReplyFormat, begins_a_call
from gateway.reply.pairs_parser import PairsParser
from gateway.reply.patterns import split_at_trigger
from gateway.reply.reader import Reader, Reading
from gateway.reply.schemas.shapes import Shape
from gateway.reply.value_parser import read_value

Kind = Literal["reasoning", "content", "call", "arguments"]


@dataclass(frozen=True)
class Event:
    """A `call` holds a tool's name; the `arguments` that follow it join to a JSON object."""

    kind: Kind
    text: str


class ReplyParser:
    def __init__(
        self,
        form: ReplyFormat,
        constraints: ReplyConstraints,
        reasoning: Reasoning,
        arguments: Mapping[str, Shape] | None = None,
    ) -> None:
        """`arguments` are the shapes that the grammar was written from, if there is one."""
        self.is_within_call = False  # a call has begun, and its arguments have not ended
        self._arguments = arguments or {}
        self._reasoning_tags = form.reasoning
        self._calls = form.calls
        self._text_marks = form.text
        self._constraints = constraints
        # One name may begin with another, so the longer is tried first.
        self._tools = sorted(constraints.allowed_tools, key=lambda tool: -len(tool.name))
        self._has_grammar = bool(constraints.output_format or self._tools)
        self._reader = Reader()
        self._events: list[Event] = []
        self._reading = self._reply(reasoning)
        self.is_reasoning = False  # so the tag that closes reasoning could come next

    @property
    def holds_text(self) -> bool:
        """Whether the text's end is held back, as what may be the start of a tag."""
        return bool(self._reader.text)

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
        if (yield from self._starts_with_reasoning(reasoning)):
            if (yield from self._reasoning()):
                yield from self._all_calls()
                return
            yield from self._tagged_answer()
        # The marks that open a text may begin with those that open a call.
        opens_text = yield from self._reader.skip_any(self._text_marks.open)
        opens_calls = not opens_text and (yield from self._starts_with_calls())
        if opens_calls or (yield from self._text()):
            yield from self._all_calls()

    def _starts_with_reasoning(self, reasoning: Reasoning) -> Reading[bool]:
        if reasoning != "possible":
            return reasoning == "open"
        # A grammar may well ask a model that does not reason to write the same tags as content.
        if self._has_grammar and not self._reasoning_tags.native:
            return False
        return (yield from self._reader.skip(self._reasoning_tags.open))

    def _reasoning(self) -> Reading[bool]:
        """Reads past the marks that end it, and returns whether they open calls."""
        close = self._reasoning_tags.close
        openings = self._calls.within_reasoning() if self._tools else []
        tags = [close, *(split_at_trigger(opening)[0] for opening in openings)]
        space = ""  # held back, since it is dropped if the reasoning ends after it

        def emit(text: str) -> None:
            nonlocal space
            text = space + text
            words = text.rstrip()
            space = text[len(words) :]
            self._emit("reasoning", words)

        self.is_reasoning = True
        yield from self._reader.skip_space()
        while tag := (yield from self._reader.until(tags, emit)):
            self.is_reasoning = False
            if tag == close:
                yield from self._reader.skip_space()
                return False
            if (yield from self._opens_named_call(tag, openings)):
                return True
            emit(tag)  # the model only speaks of the tag
            self.is_reasoning = True
        self._emit("reasoning", space)
        return False

    def _opens_named_call(self, trigger: str, openings: Sequence[str]) -> Reading[bool]:
        """Reads the rest of an opening, if a tool's name follows it."""
        for opening, tool in product(openings, self._tools):
            start, rest = split_at_trigger(opening)
            if start == trigger and (yield from self._reader.sees(f"{rest}$name", name=tool.name)):
                return (yield from self._reader.skip(rest))
        return False

    def _tagged_answer(self) -> Reading[None]:
        """Drops the tags that some models put around the answer that follows their reasoning."""
        tags = self._reasoning_tags
        if self._has_grammar or not tags.answer_close:
            return
        if (yield from self._reader.skip(tags.answer_open)):
            yield from self._reader.until([tags.answer_close], partial(self._emit, "content"))

    def _starts_with_calls(self) -> Reading[bool]:
        if not self._tools:
            return False
        for opening in sorted(self._calls.open, key=len, reverse=True):
            may_be_answer = self._constraints.output_format and opening.startswith("{")
            is_certain = begins_a_call(opening) and not may_be_answer
            is_call = is_certain or (yield from self._sees_name_after(opening))
            if is_call and (yield from self._reader.skip(opening)):
                return True
        return False

    def _sees_name_after(self, opening: str) -> Reading[bool]:
        for tool, head in product(self._tools, self._calls.head):
            if (yield from self._reader.sees(opening + head, name=tool.name)):
                return True
        return False

    def _text(self) -> Reading[bool]:
        """Reads past the marks that open the calls, and returns whether there were any."""
        emit = partial(self._emit, "content")
        marks = self._text_marks
        before_calls = self._calls.after_text if self._tools else ()
        endings = [*before_calls, *marks.resume, *marks.close]
        if self._constraints.output_format:  # whatever it holds is the answer
            endings = []
        triggers = [split_at_trigger(ending)[0] for ending in endings]
        trim = bool(self._tools)
        while trigger := (yield from self._reader.until(triggers, emit, trim=trim)):
            ending = yield from self._ending(trigger, endings)
            if ending in before_calls:
                return True
            if ending in marks.resume:
                emit("\n\n")
            elif self._has_grammar:
                return False  # the reply ends here, or was cut off, which its finish reason says
            elif ending is None:
                emit(trigger)
        return False

    def _ending(self, trigger: str, endings: Sequence[str]) -> Reading[str | None]:
        for ending in sorted(endings, key=len, reverse=True):
            start, rest = split_at_trigger(ending)
            if start == trigger and (yield from self._reader.skip(rest)):
                return ending
        return None

    def _all_calls(self) -> Reading[None]:
        separators = [] if self._calls.separator is None else [self._calls.separator]
        while True:
            self.is_within_call = True
            tool = yield from self._name()
            if tool is None:
                return
            self._emit("call", tool.name)
            if not (yield from self._read_arguments(tool, separators)):
                return
            self.is_within_call = False
            if not (yield from self._reader.skip_any(separators)):
                return

    def _read_arguments(self, tool: Tool, separators: Sequence[str]) -> Reading[bool]:
        """Returns whether their end came."""
        emit = partial(self._emit, "arguments")
        pairs = self._calls.pairs
        if pairs is None:
            return (yield from read_value(self._reader, emit))
        shape = self._arguments.get(tool.name) or arguments_shape(tool, pairs).shape
        parser = PairsParser(self._reader, emit, pairs, shape)
        return (yield from parser.read(ends=[*self._calls.close, *separators]))

    def _name(self) -> Reading[Tool | None]:
        """None if the reply was cut off."""
        for tool in self._tools:
            if (yield from self._reader.skip_any(self._calls.head, name=tool.name)):
                return tool
        return None
