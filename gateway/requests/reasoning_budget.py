"""A request's reasoning budget as the engine takes it, for any format of reasoning."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from gateway.catalog.model import Model
from gateway.engine.job import ReasoningBudget
from gateway.reply.constraints import Reasoning, ReplyConstraints
from gateway.reply.formats import ReplyFormat
from gateway.reply.parser import ReplyParser


def reasoning_budget(
    tokens: int, model: Model, constraints: ReplyConstraints, reasoning: Reasoning
) -> ReasoningBudget | None:
    """None for a reply that cannot reason."""
    if reasoning not in ("open", "possible"):
        return None
    form = model.template.format
    new_tracker = partial(_ParsingTracker, form, constraints, reasoning)
    return ReasoningBudget(tokens, _closing_ids(model, constraints), new_tracker)


def _closing_ids(model: Model, constraints: ReplyConstraints) -> Sequence[int]:
    form = model.template.format
    closing = form.reasoning.close
    # gpt-oss and its like could open more reasoning, unless a grammar holds them.
    has_grammar = bool(constraints.tools or constraints.output_format)
    if form.text.open and not has_grammar:
        text_open = form.text.open[0]
        if closing[-1].isalnum() and text_open[0].isalnum():
            closing += " "
        closing += text_open
    return model.vocabulary.encode(closing)


class _ParsingTracker:
    """It asks the reply's own parser, so the two cannot disagree on where the reasoning ends."""

    def __init__(
        self, form: ReplyFormat, constraints: ReplyConstraints, reasoning: Reasoning
    ) -> None:
        self.is_over = False
        # It reads no arguments, and to prepare for pairs would hold up the device thread.
        form = replace(form, calls=replace(form.calls, pairs=None))
        self._parser = ReplyParser(form, constraints, reasoning)
        self.add("")

    @property
    def is_reasoning(self) -> bool:
        return self._parser.is_reasoning

    @property
    def may_be_in_a_tag(self) -> bool:
        return self._parser.holds_text

    def add(self, text: str) -> None:
        events = self._parser.add(text, last=False)
        if any(event.kind != "reasoning" for event in events):
            self.is_over = True
