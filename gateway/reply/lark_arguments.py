"""The grammar of one tool's arguments: a JSON object, or pairs that are named one by one."""

from collections.abc import Sequence

from gateway.reply.formats import PYTHON_QUOTES, KeyValueFormat, label_parts
from gateway.reply.lark_lists import in_any_order
from gateway.reply.lark_rules import GAP, Rules, either, regex, spelling
from gateway.reply.lark_strings import can_be_raw, label_key, string_up_to
from gateway.reply.lark_values import ValueRules, members, raw_string
from gateway.reply.patterns import UNDECLARED_KEY
from gateway.reply.schemas.branches import Constants, Text
from gateway.reply.schemas.shapes import Keys, ObjectShape, Shape


def arguments_rule(rules: Rules, pairs: KeyValueFormat | None, shape: Shape) -> str:
    values = ValueRules(rules, pairs)
    if pairs is None:
        return rules.rule(f"{GAP} {values.value(shape)}")
    return rules.rule(either(map(_PairRules(rules, values, pairs).arguments, shape.objects)))


class _PairRules:
    def __init__(self, rules: Rules, values: ValueRules, pairs: KeyValueFormat) -> None:
        self._rules = rules
        self._values = values
        self._pairs = pairs

    def arguments(self, shape: ObjectShape) -> str:
        declared = sorted(shape.declared)
        items = members(shape, self._pair, lambda keys, value: self._pair(keys, value, declared))
        between = self._pairs.between.strip()
        comma = self._rules.pattern(f"{between} " if between else "")
        return in_any_order(self._rules, items, comma)

    def _pair(self, key: str | Keys, shape: Shape, declared: Sequence[str] = ()) -> str:
        pairs = self._pairs
        slots = {"key": key} if isinstance(key, str) else {}
        label = self._label([pairs.label], key, declared)
        typed_label = self._label(pairs.typed_labels or [pairs.label], key, declared)
        after_value = self._rules.pattern(pairs.after_value.rstrip(), **slots)
        texts = shape.strings
        others = shape.non_strings

        options = []
        if pairs.quote:
            options += [f"{label} {GAP} {self._quoted(text)} {after_value}" for text in texts]
        elif texts:
            rest = self._rules.pattern(pairs.text_end()[2], **slots)
            constants = []
            if not pairs.typed_labels:
                constants = [branch for branch in others if isinstance(branch, Constants)]
                others = [branch for branch in others if not isinstance(branch, Constants)]
            options.append(f"{label} {self._bare(texts, constants)} {rest}")
        # Where a bare string may come instead, the parser takes leading white space for its start.
        may_be_bare = texts and not pairs.quote and not pairs.typed_labels
        gap = "" if may_be_bare else GAP
        for branch in others:
            options.append(f"{typed_label} {gap} {self._values.branch(branch)} {after_value}")
        return self._rules.rule(either(options))

    def _label(self, labels: Sequence[str], key: str | Keys, declared: Sequence[str]) -> str:
        if isinstance(key, str):
            spellings = [spelling(label_parts(label, key)) for label in labels]
        else:
            any_key = spelling([UNDECLARED_KEY])
            spellings = [spelling(label_parts(label, None)) for label in labels]
            spellings = [each.replace(any_key, label_key(key, declared), 1) for each in spellings]
        return self._rules.terminal(either(spellings))

    def _quoted(self, text: Text | Constants) -> str:
        quote = self._pairs.raw_quote
        if quote and can_be_raw(text, quote):
            return raw_string(self._rules, text, quote)
        if self._pairs.unescaped_quotes and text == Text():
            return self._rules.terminal(either(map(_with_unescaped_quotes, PYTHON_QUOTES)))
        return self._values.branch(text)

    def _bare(self, texts: Sequence[Text | Constants], constants: Sequence[Constants]) -> str:
        """With the tag that ends it. The lexer would take a constant for text, so it is one."""
        space, tag, _ = self._pairs.text_end()
        spelt = [Constants("string", tuple(self._values.spellings(each))) for each in constants]
        return string_up_to(self._rules, [*texts, *spelt], tag, space)


def _with_unescaped_quotes(quote: str) -> str:
    """A Python string that a quote ends only before a comma or a closing bracket."""
    return regex(rf"{quote}([^{quote}\\]|{quote}*\\(?s:.)|{quote}+[^{quote}\\,)])*{quote}+")
