"""A model's reply format and end tokens: from its template where that shows them, else from data.

A derived form of calls counts only if the parser reads the template's own calls back by it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from gateway.prompt.derive.calls import CallSamples, derive_calls
from gateway.prompt.derive.compare import between
from gateway.prompt.derive.reasoning import derive_reasoning, reasoning_switch
from gateway.prompt.derive.samples import (
    ANSWER,
    KEYS,
    NAMES,
    NUMBER_KEY,
    SEQUEL,
    TOOLS,
    Samples,
    calling,
)
from gateway.prompt.derive.turn_ends import TurnEnds
from gateway.prompt.prompt import Message
from gateway.prompt.turns import CallStyle
from gateway.reply.blocks import Blocks
from gateway.reply.constraints import ReplyConstraints
from gateway.reply.formats import (
    CallFormat,
    ReasoningFormat,
    ReplyFormat,
    TextFormat,
    as_object,
    find_format,
    with_listed_variants,
)
from gateway.reply.parser import ReplyParser
from gateway.reply.patterns import TAG, split_at_trigger
from gateway.reply.response_template import declared_calls, declared_reasoning
from gateway.vocabulary import Vocabulary

_STYLES: Sequence[CallStyle] = (
    "object arguments",
    "string arguments",
    "null content",
    "string arguments, null content",
)
_TEST_ARGUMENTS: Sequence[Mapping[str, Any]] = ({KEYS[1]: "a b", NUMBER_KEY: 5}, {})


@dataclass(frozen=True)
class Derived:
    format: ReplyFormat
    end_ids: frozenset[int]


def derive_format(
    source: str, samples: Samples, vocabulary: Vocabulary, declared: Mapping[str, Any]
) -> Derived:
    """`declared` holds the fields of the tokenizer's `response_template`."""
    listed = find_format(source)
    reasoning = derive_reasoning(samples, reasoning_switch(samples), listed.reasoning)
    reasoning = declared_reasoning(declared, reasoning)
    deriver = _Deriver(source, samples, vocabulary, reasoning)
    for style in _STYLES:
        call_samples = CallSamples(samples, reasoning, style)
        if calls := derive_calls(call_samples):
            derived = deriver.with_rendered(calls, call_samples)
            if derived and _reads_back(derived.format, call_samples):
                return derived
    return deriver.with_listed(declared_calls(declared, listed.calls))


class _Deriver:
    def __init__(
        self, source: str, samples: Samples, vocabulary: Vocabulary, reasoning: ReasoningFormat
    ) -> None:
        self._source = source
        self._listed_text = find_format(source).text
        self._samples = samples
        self._vocabulary = vocabulary
        self._reasoning = reasoning
        answer = Message("assistant", ANSWER)
        before, found, self._closing = samples.written([answer], reasoning).partition(ANSWER)
        self._text_open = before.lstrip() if found else ""
        followed = samples.after_question([answer, Message("user", SEQUEL)])
        self._sequel = between(followed, ANSWER, SEQUEL) or ""

    def with_listed(self, calls: CallFormat) -> Derived:
        ends = self._turn_ends(calls)
        answer_ends = ends.of_answer(self._closing, self._sequel)
        end_ids = self._end_ids(ends.first_token(answer_ends), None)
        return self._finished(calls, ends, end_ids)

    def with_rendered(self, calls: CallFormat, call_samples: CallSamples) -> Derived | None:
        """None if a reply would end within such a call."""
        calls = with_listed_variants(calls, self._source)
        ends = self._turn_ends(calls)
        answer_ends = ends.of_answer(self._closing, self._sequel)
        call_end = ends.of_calls(calls.close[-1], self._after_calls(call_samples), answer_ends)
        end_ids = self._end_ids(ends.first_token(answer_ends), ends.first_token([call_end]))
        if self._has_end([*calls.open, *calls.head], end_ids):
            return None

        closes = [_before(_before(close, call_end), self._closing.strip()) for close in calls.close]
        if call_end not in answer_ends and not ends.first_token([call_end]):
            closes += calls.close  # the last tag is no token, so the model may well write it
        calls = replace(calls, close=list(dict.fromkeys(close.rstrip() for close in closes)))
        if calls.separator and self._has_end([calls.separator], end_ids):
            calls = replace(calls, separator=None)
        before_remark, found, _ = call_samples.written({}, content=ANSWER).partition(ANSWER)
        is_remark_first = found and NAMES[0] not in before_remark
        return self._finished(calls, ends, end_ids, before_remark if is_remark_first else "")

    def _after_calls(self, call_samples: CallSamples) -> str:
        result = Message("tool", SEQUEL, name=NAMES[0], call_id=NAMES[0])
        call = calling({})
        alone = self._samples.after_question([call], call_samples.style)
        followed = self._samples.after_question([call, result], call_samples.style)
        if not followed.startswith(alone):
            return ""
        return followed.removeprefix(alone).partition(SEQUEL)[0]

    def _turn_ends(self, calls: CallFormat) -> TurnEnds:
        reasoning = self._reasoning
        marks = [reasoning.open, reasoning.close, self._text_open]
        ends = TurnEnds(self._vocabulary, [*marks, *calls.inner_patterns()])
        if ends.of_answer(self._closing, self._sequel):
            return ends
        # Some templates make a turn of each call. The model must still be able to stop.
        lone_call = replace(calls, separator=None, after_text=())
        return TurnEnds(self._vocabulary, [*marks, *lone_call.inner_patterns()])

    def _end_ids(self, answer_end: str | None, call_end: str | None) -> frozenset[int]:
        added = self._vocabulary.added_ids
        end_ids = set(self._vocabulary.end_ids)
        if answer_end and answer_end not in self._reasoning.close:
            # gpt-oss closes its reasoning with <|end|>, which some files list as an end token.
            end_ids -= {id_ for text, id_ in added.items() if text in self._reasoning.close}
        return frozenset(end_ids | {added[end] for end in (answer_end, call_end) if end})

    def _has_end(self, patterns: Sequence[str], end_ids: frozenset[int]) -> bool:
        added = self._vocabulary.added_ids
        texts = " ".join(patterns)
        return any(text in texts for text, id_ in added.items() if id_ in end_ids)

    def _finished(
        self, calls: CallFormat, ends: TurnEnds, end_ids: frozenset[int], remark_open: str = ""
    ) -> Derived:
        """`remark_open` is what the template writes before a text that calls follow."""
        text = self._listed_text
        if not text.open:
            text = self._text_format(ends, remark_open.lstrip())
        after_text = list(calls.after_text)
        if text.open and self._reasoning.native:  # a text gives way to calls as reasoning does
            after_text += [self._reasoning.close + opening for opening in calls.open]
        after_text = [each for each in after_text if not self._has_end([each], end_ids)]
        calls = _with_tags_after_text(replace(calls, after_text=after_text), text)
        return Derived(ReplyFormat(calls, self._reasoning, text), end_ids)

    def _text_format(self, ends: TurnEnds, remark_open: str) -> TextFormat:
        marks = ends.of_answer(self._closing, "")
        close = ""
        if end := ends.first_token(marks):
            close = _before(self._closing, end).strip()
        elif not marks:  # all that the template writes, the model writes before its own end token
            close = self._closing.lstrip()
        elif self._text_open:
            close = _before(self._closing, marks[0]).strip() or marks[0]
        opens = dict.fromkeys([self._text_open, remark_open or self._text_open])
        return TextFormat(
            open=list(opens) if self._text_open else [],
            close=[close] if TAG.match(close) else [],
        )


def _before(text: str, mark: str | None) -> str:
    return text.partition(mark)[0] if mark else text


def _with_tags_after_text(calls: CallFormat, text: TextFormat) -> CallFormat:
    """Calls may follow text wherever their start cannot be taken for prose or for JSON in it."""
    tagged = [] if text.open else [each for each in calls.open if TAG.search(each) or "<" in each]
    kept = []
    for opening in dict.fromkeys([*tagged, *calls.after_text]):
        trigger = split_at_trigger(opening)[0]
        if trigger and (TAG.search(trigger) or trigger[0] not in "{["):
            kept.append(opening)
    return replace(calls, after_text=kept)


def _reads_back(form: ReplyFormat, call_samples: CallSamples) -> bool:
    arguments = _TEST_ARGUMENTS[: 1 if form.calls.separator is None else 2]
    parser = ReplyParser(form, ReplyConstraints(TOOLS), "over")
    blocks = Blocks()
    events = parser.add(call_samples.written(*arguments), last=True)
    list(blocks.add(events, last=True))
    read = [(block.name, as_object(block.text)) for block in blocks.all]
    is_literal = not any(name in " ".join(form.calls.close) for name in NAMES)
    return is_literal and read == list(zip(NAMES, arguments, strict=False))
