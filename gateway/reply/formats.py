"""How a model writes reasoning, text and tool calls. The strings are patterns (patterns.py)."""

import json
import math
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from importlib.resources import files
from typing import Any

from gateway.reply.patterns import TAG, Part, filled, parts, split_at_trigger

INSTRUCTION = """\
You can call these tools:
<tools>{tools}</tools>

To call one, reply in exactly this form:
{example}
If no tool is needed, answer in plain words."""

PYTHON_QUOTES = ("'", '"')


@dataclass(frozen=True)
class KeyValueFormat:
    """label VALUE after_value [between label VALUE after_value ...]"""

    label: str
    after_value: str = ""
    between: str = ""
    quote: str = ""  # around a string; with none, it is written bare, up to `after_value`
    unescaped_quotes: bool = False  # a Python string may hold its own quote, as in 'it's'
    typed_labels: Sequence[str] = ()  # for all but strings, if a label tells the value's type
    wrapper: tuple[str, str] | None = None  # may enclose a bare string, as XML's CDATA does

    @property
    def raw_quote(self) -> str:
        """A mark like Gemma's, within which nothing is escaped."""
        return "" if self.quote in PYTHON_QUOTES else self.quote

    def text_end(self) -> tuple[str, str, str]:
        """What follows a bare string: the white space, the tag that ends it, and the rest."""
        space = self.after_value.removesuffix(self.after_value.lstrip())
        return space, *split_at_trigger(self.after_value.rstrip())

    def write(self, arguments: Mapping[str, Any]) -> str:
        return self.between.join(self._pair(key, value) for key, value in arguments.items())

    def _pair(self, key: str, value: Any) -> str:
        is_text = isinstance(value, str)
        label = self.typed_labels[0] if self.typed_labels and not is_text else self.label
        text = value if is_text and not self.quote else self._value(value)
        return filled(label, key=key) + text + filled(self.after_value, key=key)

    def _value(self, value: Any) -> str:
        if not self.raw_quote:
            return to_json(value)
        if isinstance(value, str):
            return f"{self.quote}{value}{self.quote}"
        if isinstance(value, list):
            return "[" + ",".join(map(self._value, value)) + "]"
        if isinstance(value, dict):
            members = (f"{key}:{self._value(item)}" for key, item in value.items())
            return "{" + ",".join(members) + "}"
        return to_json(value)


@dataclass(frozen=True)
class CallFormat:
    """open head ARGUMENTS [separator head ARGUMENTS ...] close

    A sequence holds the spellings that a model may choose among. We write the first.
    """

    open: Sequence[str]
    head: Sequence[str]  # begins with the name
    close: Sequence[str] = ("",)
    separator: str | None = None  # None if a reply holds one call at most
    after_text: Sequence[str] = ()  # in place of `open`, where calls follow text
    pairs: KeyValueFormat | None = None  # None if the arguments are a JSON object
    tools_key: str | None = None
    tool_role: bool = False
    instruction: str = INSTRUCTION
    native: bool = True  # the template speaks of this format, so it may be given tools and calls

    def write(self, calls: Sequence[tuple[str, str]]) -> str:
        """Calls, each a name and its arguments in JSON, as the model would write them."""
        separator = self.separator
        if separator is None:  # a block holds one call, so each call gets its own
            separator = f"{self.close[0]}\n{self.open[0]}"
        text = ""
        slots: dict[str, str] = {}
        for index, (name, arguments) in enumerate(calls):
            slots = {"name": name, "index": str(index), "id": f"call{index:05}"}
            if self.pairs and (values := as_object(arguments)) is not None:
                arguments = self.pairs.write(values)
            before = separator if index else self.open[0]
            text += filled(before + self.head[0], **slots) + arguments
        return text + filled(self.close[0], **slots)

    def within_reasoning(self) -> list[str]:
        """The openings that also end reasoning, since models call without closing it first."""
        return [opening for opening in self.open if opening in self.after_text]

    def inner_patterns(self) -> list[str]:
        """All but `close`: the reply goes on after each of these."""
        patterns = [*self.open, *self.head, *self.after_text, self.separator or ""]
        if pairs := self.pairs:
            patterns += [pairs.label, *pairs.typed_labels, pairs.quote]
            patterns += [pairs.after_value, pairs.between]
        return patterns


@dataclass(frozen=True)
class TextFormat:
    """The marks around an answer, for a model that has any."""

    open: Sequence[str] = ()
    close: Sequence[str] = ()
    resume: Sequence[str] = ()  # closes one text and opens another
    before_calls: Sequence[str] = ()  # the two marks that we write around a text that calls follow

    def patterns(self) -> list[str]:
        return [*self.open, *self.close, *self.resume]


@dataclass(frozen=True)
class ReasoningFormat:
    open: str
    close: str
    answer_open: str = ""
    answer_close: str = ""
    efforts: Sequence[str] = ()  # those that the model knows, if its template prints any word
    native: bool = True  # the model was trained to reason, so a grammar must leave room for it


@dataclass(frozen=True)
class ReplyFormat:
    calls: CallFormat
    reasoning: ReasoningFormat
    text: TextFormat

    def tags(self, *, with_calls: bool) -> str:
        """Text in which every token that the parser must see occurs."""
        patterns = [self.reasoning.open, self.reasoning.close, *self.text.patterns()]
        if with_calls:
            patterns += [*self.calls.inner_patterns(), *self.calls.close]
        return " ".join(patterns)


def find_format(template: str) -> ReplyFormat:
    """From the tables in templates/, for whatever the template does not show itself."""
    entry = _matching_entry("tool_formats.toml", template)
    entry.pop("variants", None)
    text = TextFormat(**entry.pop("text", {}))
    if "pairs" in entry:
        entry["pairs"] = KeyValueFormat(**entry["pairs"])
    reasoning = ReasoningFormat(**_matching_entry("reasoning_formats.toml", template))
    return ReplyFormat(CallFormat(**entry), reasoning, text)


def with_listed_variants(calls: CallFormat, template: str) -> CallFormat:
    """Adds the spellings that a model uses, though its template writes only one."""
    entry = _matching_entry("tool_formats.toml", template)
    if not entry.get("variants") or calls.pairs:
        return calls
    return replace(
        calls,
        open=list(dict.fromkeys([*calls.open, *entry["open"]])),
        head=list(dict.fromkeys([*calls.head, *entry["head"]])),
    )


def begins_a_call(opening: str) -> bool:
    """Whether only a call begins so. After a mere `[`, it takes a tool's name to tell."""
    return bool(TAG.search(opening)) or '"' in opening or "<" in opening


def label_parts(label: str, key: str | None) -> list[Part]:
    """White space at a label's end is exact, since any more would belong to a bare string."""
    words = label.rstrip()
    slots = {} if key is None else {"key": key}
    return [*parts(words, **slots), label.removeprefix(words)]


def to_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def as_object(arguments: str) -> dict[str, Any] | None:
    try:
        value = json.loads(arguments or "{}", parse_float=_finite_or_text, parse_constant=str)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def _finite_or_text(number: str) -> float | str:
    """A model may write 1e999, and a reply cannot hold infinity."""
    value = float(number)
    return value if math.isfinite(value) else number


def _matching_entry(table: str, template: str) -> dict[str, Any]:
    text = (files("templates") / table).read_text(encoding="utf-8")
    entries: list[dict[str, Any]] = list(tomllib.loads(text).values())
    for entry in entries:
        signature = entry.pop("detect")
        if all(part in template for part in signature):
            return entry
    return entries[-1] | {"native": False}
