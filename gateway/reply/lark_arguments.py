"""The grammar of one tool's arguments: a JSON object, or pairs that are named one by one."""

from collections.abc import Sequence
from typing import Any

from gateway.errors import RequestError, quoted
from gateway.reply.constraints import Tool
from gateway.reply.formats import PYTHON_QUOTES, KeyValueFormat, label_parts
from gateway.reply.lark_rules import GAP, Rules, either, regex, spelling
from gateway.reply.lark_strings import string_up_to
from gateway.reply.lark_values import ValueRules
from gateway.reply.schemas import Branch, arguments_schema, members, unsupported_keyword


def arguments_rule(rules: Rules, pairs: KeyValueFormat | None, tool: Tool) -> str:
    values = ValueRules(rules, pairs, tool.parameters)
    try:
        if pairs is None:
            return rules.rule(f"{GAP} {values.value(arguments_schema(tool.parameters))}")
        return rules.rule(_PairRules(rules, values, pairs).arguments(tool))
    except RecursionError as fault:
        raise RequestError(f"tools: the schema of {tool.name} is too deep.", "tools") from fault


class _PairRules:
    def __init__(self, rules: Rules, values: ValueRules, pairs: KeyValueFormat) -> None:
        self._rules = rules
        self._values = values
        self._pairs = pairs

    def arguments(self, tool: Tool) -> str:
        schema = arguments_schema(tool.parameters)
        declared = members(schema)
        if declared is None:
            keyword = quoted(unsupported_keyword(schema) or "required")
            raise RequestError(
                f"tools: this model's format cannot enforce {keyword} in {tool.name}.", "tools"
            )
        required = [self._pair(key, item) for key, item in declared.required.items()]
        optional = [self._pair(key, item) for key, item in declared.optional.items()]
        repeated = []
        if declared.undeclared is not False:
            repeated.append(self._pair(None, declared.undeclared, sorted(declared.declared_keys)))
        between = self._pairs.between.strip()
        comma = self._rules.pattern(f"{between} " if between else "")
        return self._rules.in_any_order(required, optional, repeated, comma)

    def _pair(self, key: str | None, schema: Any, taken: Sequence[str] = ()) -> str:
        """With no key, it may have any but those `taken`."""
        pairs = self._pairs
        slots = {} if key is None else {"key": key}
        label = self._label([pairs.label], key, taken)
        typed_label = self._label(pairs.typed_labels or [pairs.label], key, taken)
        after_value = self._rules.pattern(pairs.after_value.rstrip(), **slots)
        branches = self._values.branches(schema)
        texts = [branch for branch in branches if branch.type == "string"]
        others = [branch for branch in branches if branch.type != "string"]

        options = []
        if pairs.quote:
            options += [f"{label} {GAP} {self._quoted(text)} {after_value}" for text in texts]
        elif texts:
            rest = self._rules.pattern(pairs.text_end()[2], **slots)
            constants = []
            if not pairs.typed_labels:
                constants = [branch for branch in others if branch.type in ("boolean", "null")]
                others = [branch for branch in others if branch not in constants]
            options.append(f"{label} {self._bare(texts, constants)} {rest}")
        # Where a bare string may come instead, the parser takes leading white space for its start.
        may_be_bare = texts and not pairs.quote and not pairs.typed_labels
        gap = "" if may_be_bare else GAP
        for branch in others:
            options.append(f"{typed_label} {gap} {self._values.branch(branch)} {after_value}")
        return self._rules.rule(either(options))

    def _label(self, labels: Sequence[str], key: str | None, taken: Sequence[str]) -> str:
        def spellings(name: str | None) -> str:
            return either(spelling(label_parts(label, name)) for label in labels)

        if taken:
            return self._rules.terminal(f"{spellings(key)} & ~{either(map(spellings, taken))}")
        return self._rules.terminal(spellings(key))

    def _quoted(self, text: Branch) -> str:
        if self._pairs.raw_quote:
            return self._values.raw_string(text.schema, self._pairs.raw_quote)
        if self._pairs.unescaped_quotes and text.is_any_string:
            return self._rules.terminal(either(map(_with_unescaped_quotes, PYTHON_QUOTES)))
        return self._values.branch(text)

    def _bare(self, texts: Sequence[Branch], constants: Sequence[Branch]) -> str:
        """With the tag that ends it. The lexer would take a constant for text, so it is one."""
        space, tag, _ = self._pairs.text_end()
        schemas = [text.schema for text in texts]
        schemas += [{"enum": self._values.spellings(constant)} for constant in constants]
        return string_up_to(self._rules, schemas, tag, space)


def _with_unescaped_quotes(quote: str) -> str:
    """A Python string that a quote ends only before a comma or a closing bracket."""
    return regex(rf"{quote}([^{quote}\\]|{quote}*\\(?s:.)|{quote}+[^{quote}\\,)])*{quote}+")
