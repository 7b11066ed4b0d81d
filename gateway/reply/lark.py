"""Writes the grammar of a whole reply, in llguidance's Lark: reasoning, then text or calls."""

import re
from collections.abc import Mapping, Sequence

from gateway.errors import RequestError
from gateway.reply.constraints import OutputFormat, Reasoning, ReplyConstraints, Tool
from gateway.reply.enforcement import Enforcement
from gateway.reply.formats import ReplyFormat, begins_a_call
from gateway.reply.given_grammar import as_lark
from gateway.reply.lark_arguments import arguments_rule
from gateway.reply.lark_rules import (
    ANY,
    GAP,
    NOTHING,
    Rules,
    containing,
    either,
    exact,
    regex,
    spelling,
)
from gateway.reply.lark_values import FixedJsonRules
from gateway.reply.limits import LONGEST_FORCED, has_long_stretch
from gateway.reply.matching import forces_endless_text
from gateway.reply.patterns import filled, parts, split_at_trigger
from gateway.reply.schemas.shapes import Shape

_JSON_TOKEN = re.compile(r'"[^"]*"|[:,] ?|\S')


def reply_grammars(
    form: ReplyFormat, constraints: ReplyConstraints, reasoning: Reasoning, shapes: Enforcement
) -> dict[str, str]:
    """By their names. The first is that of the whole reply."""
    grammars = {"reply": _GrammarBuilder(form, constraints, shapes.arguments).lark(reasoning)}
    if constraints.output_format:
        grammars["shape"] = format_lark(constraints.output_format, shapes.answer)
    return grammars


def format_lark(output_format: OutputFormat, shape: Shape | None) -> str:
    """A JSON format comes with the shape of its schema."""
    rules = Rules()
    match output_format.kind:
        case "json":
            assert shape
            return rules.lark(FixedJsonRules(rules).value(shape))
        case "choice":
            return rules.lark(rules.terminal(either(map(exact, output_format.value))))
        case "regex":
            lark = f"start: {regex(output_format.value)}"
        case "grammar":
            lark = as_lark(output_format.value, output_format.param)
    if not has_long_stretch(lark) and forces_endless_text(lark):
        problem = f"it dictates over {LONGEST_FORCED:,} characters by repetition"
        param = output_format.param
        raise RequestError(f"{param} cannot be enforced: {problem}.", param)
    return lark


class _GrammarBuilder:
    def __init__(
        self, form: ReplyFormat, constraints: ReplyConstraints, arguments: Mapping[str, Shape]
    ) -> None:
        self._reasoning = form.reasoning
        self._calls = form.calls
        self._text_marks = form.text
        self._constraints = constraints
        self._rules = Rules()
        self._tools = constraints.allowed_tools
        self._arguments = {
            name: arguments_rule(self._rules, form.calls.pairs, shape)
            for name, shape in arguments.items()
        }

    def lark(self, reasoning: Reasoning) -> str:
        text_opens = () if reasoning == "answering" else self._text_marks.open
        body = self._rules.rule(self._body(text_opens))
        if reasoning == "open":
            body = self._from_reasoning(body)
        elif reasoning == "possible" and self._reasoning.native:
            reasoning_open = self._rules.pattern(self._reasoning.open)
            body = either([f"{reasoning_open} {self._from_reasoning(body)}", body])
        return self._rules.lark(body)

    def _from_reasoning(self, body: str) -> str:
        """The rest of the reasoning, then the body or the calls that cut the reasoning short.

        An opening that no tool's name follows is only a mention, and the reasoning goes on.
        """
        rules = self._rules
        openings = self._calls.within_reasoning() if self._tools else []
        sequels = {opening: rules.reserve() for opening in openings}

        def thoughts(text: str) -> str:
            options = [f"{rules.up_to(self._reasoning.close, text)} {GAP} {body}"]
            for opening, sequel in sequels.items():
                options.append(f"{rules.up_to_pattern(opening.rstrip(), text)} {sequel}")
            return either(options)

        # The names stay out of the terminals for free text, where hundreds would exhaust the lexer.
        names = either(exact(tool.name) for tool in self._tools)
        for opening, sequel in sequels.items():
            space = opening.removeprefix(opening.rstrip())
            start = rf"/\s*/ {names}" if space else names
            no_name = rules.terminal(f"{ANY} & ~({start} {ANY})")
            calls = f"{self._call(space)} {self._later_calls()}"
            rules.define(sequel, either([calls, thoughts(no_name)]))
        return thoughts(ANY)

    def _body(self, text_opens: Sequence[str]) -> str:
        options = []
        openings = list(self._calls.open)
        if self._constraints.tool_choice != "required":
            text_open = either(map(self._rules.pattern, text_opens)) if text_opens else NOTHING
            if self._constraints.output_format:
                options.append(f"{text_open} @shape")
            elif text_opens:
                options.append(f"{text_open} {self._text(ANY)}")
            else:
                # Those that may follow text are reached through it, since it may be empty.
                openings = [each for each in openings if each not in self._calls.after_text]
                options.append(self._text(self._text_unlike(openings)))
        if self._tools:
            options += [self._calls_from(opening) for opening in openings]
        return either(options)

    def _text(self, content: str) -> str:
        """Free text, and the calls or the marks that may follow it."""
        rules = self._rules
        marks = self._text_marks
        text = rules.reserve()
        endings = [(ending, NOTHING) for ending in marks.close]
        endings += [(ending, text) for ending in marks.resume]
        if self._tools:
            calls = f"{self._call()} {self._later_calls()}"
            endings += [(ending, calls) for ending in self._calls.after_text]

        every_ending = [*marks.close, *marks.resume, *self._calls.after_text]
        triggers = [split_at_trigger(ending)[0] for ending in every_ending]
        options = [rules.terminal(f"{content} & ~{containing(triggers)}" if triggers else content)]
        for ending, sequel in endings:
            trigger, rest = split_at_trigger(ending)
            options.append(f"{rules.up_to(trigger, content)} {rules.pattern(rest)} {sequel}")
        rules.define(text, either(options))
        return text

    def _text_unlike(self, openings: Sequence[str]) -> str:
        """Any text that begins neither as reasoning does, nor as these calls do.

        The lexer is greedy and never goes back, so it would read them as this text.
        """
        starts = []
        if self._reasoning.native:
            starts.append(self._rules.pattern(self._reasoning.open))
        for opening in openings:
            if begins_a_call(opening):
                starts.append(self._rules.pattern(opening))
            else:
                starts += [self._head(tool, opening) for tool in self._constraints.tools]
        if not starts:
            return ANY
        return self._rules.terminal(rf"{ANY} & ~(/\s*/ {either(starts)} {ANY})")

    def _calls_from(self, opening: str) -> str:
        if self._constraints.output_format and opening.startswith("{"):
            calls = either(self._call_in_json_tokens(tool, opening) for tool in self._tools)
            return f"{calls} {self._later_calls()}"
        if begins_a_call(opening):
            return f"{self._rules.pattern(opening)} {self._call()} {self._later_calls()}"
        return f"{self._call(opening)} {self._later_calls()}"

    def _call_in_json_tokens(self, tool: Tool, opening: str) -> str:
        """Cut as a JSON answer is, since the lexer would follow a longer terminal and lose that."""
        head = filled(opening + self._calls.head[0], name=tool.name, id="call00000", index="0")
        return " ".join([*map(exact, _JSON_TOKEN.findall(head)), self._arguments[tool.name]])

    def _later_calls(self) -> str:
        calls = self._calls
        close = either(self._rules.pattern(f"{close} ") for close in calls.close)
        if calls.separator is None or not self._constraints.parallel:
            return close
        return f"({self._rules.pattern(calls.separator)} {self._call()})* {close}"

    def _call(self, lead: str = "") -> str:
        options = [f"{self._head(tool, lead)} {self._arguments[tool.name]}" for tool in self._tools]
        return self._rules.rule(either(options))

    def _head(self, tool: Tool, lead: str) -> str:
        """One terminal for all its spellings, since the parser can weigh only so many at once."""
        heads = [spelling(parts(lead + head, name=tool.name)) for head in self._calls.head]
        return self._rules.terminal(either(heads))
