"""Translates Go's text/template into Jinja, as much of it as chat templates use.

The result reads its data from `root`, and keeps its variables in the namespace `go`. All of the
template's text becomes string literals, so none of it can be taken for Jinja.
"""

import re
from collections import ChainMap
from collections.abc import Iterator
from dataclasses import dataclass

from backends.checkpoint.stores.go_expressions import (
    STRING,
    GoTemplateError,
    jinja_expression,
    jinja_string,
)

_ACTION = re.compile(rf'\{{\{{(-\s)?(/\*.*?\*/|(?:{STRING}|[^"`])*?)(\s-)?\}}\}}', re.DOTALL)
_DECLARATION = re.compile(r"(\$\w*)(?:\s*,\s*(\$\w*))?\s*(:?=)(.*)", re.DOTALL)
_KEYWORD = re.compile(r"(else\s+if|if|else|range|with|end|break|continue)\b(.*)", re.DOTALL)
_SPACE = " \t\r\n"


@dataclass(frozen=True)
class _Block:
    closing: str
    outer: ChainMap[str, str]  # the scope around it


def go_as_jinja(template: str, *, until: str | None = None) -> str:
    """With `until`, nothing is written after the first action that prints that field."""
    translator = _Translator()
    for text, action in _pieces(template):
        translator.text(text)
        if action is None:
            continue
        is_printed = translator.action(action)
        if is_printed and until and until in action:
            translator.close_blocks()
            break
    return translator.finished()


def _pieces(template: str) -> Iterator[tuple[str, str | None]]:
    """Each text, and the action after it. A comment is no action, nor is the template's end."""
    at = 0
    while (start := template.find("{{", at)) >= 0:
        action = _ACTION.match(template, start)
        if not action:
            raise GoTemplateError("it leaves an action open")
        trims_before, body, trims_after = action.groups()
        text = template[at:start]
        if trims_before:
            text = text.rstrip(_SPACE)
        body = body.strip()
        yield text, None if body.startswith("/*") else body
        at = action.end()
        if trims_after:
            at = len(template) - len(template[at:].lstrip(_SPACE))
    yield template[at:], None


class _Translator:
    def __init__(self) -> None:
        self._lines: list[str] = []
        self._blocks: list[_Block] = []
        self._scope = ChainMap({".": "root", "$": "root"})

    def text(self, text: str) -> None:
        if text:
            self._print(jinja_string(text))

    def action(self, action: str) -> bool:
        """Returns whether it prints a value."""
        if keyword := _KEYWORD.fullmatch(action):
            self._control(" ".join(keyword[1].split()), keyword[2].strip())
            return False
        value = self._value(action)
        if _DECLARATION.fullmatch(action):
            return False
        self._print(value)
        return True

    def close_blocks(self) -> None:
        while self._blocks:
            self._control("end", "")

    def finished(self) -> str:
        if self._blocks:
            raise GoTemplateError("it lacks an end")
        return "\n".join(self._lines)

    def _control(self, keyword: str, pipeline: str) -> None:
        if keyword in ("if", "with", "range"):
            self._open(keyword, pipeline)
        elif not self._blocks or (pipeline and keyword != "else if"):
            raise GoTemplateError(f"it has a stray {keyword} {pipeline}".rstrip())
        elif keyword == "end":
            block = self._blocks.pop()
            self._scope = block.outer
            self._statement(block.closing)
        elif keyword in ("else", "else if"):
            self._scope["."] = self._blocks[-1].outer["."]
            condition = pipeline and jinja_expression(pipeline, self._scope)
            self._statement(f"elif {condition}" if condition else "else")
        else:
            self._statement(keyword)

    def _open(self, keyword: str, pipeline: str) -> None:
        self._blocks.append(_Block("endfor" if keyword == "range" else "endif", self._scope))
        self._scope = self._scope.new_child()
        if keyword == "range":
            self._range(pipeline)
            return
        condition = self._value(pipeline)
        if keyword == "with":
            condition = self._declare(".", condition)
        self._statement(f"if {condition}")

    def _range(self, pipeline: str) -> None:
        names = []
        if declaration := _DECLARATION.fullmatch(pipeline):
            names = [name for name in declaration.group(1, 2) if name]
            pipeline = declaration[4]
        item = f"item{len(self._blocks)}"
        self._statement(f"for {item} in {jinja_expression(pipeline, self._scope)}")
        self._scope["."] = item
        if names:
            self._declare(names[-1], item)
        if len(names) == 2:
            self._declare(names[0], "loop.index0")

    def _value(self, pipeline: str) -> str:
        """A pipeline may also declare a variable, or assign to one."""
        declaration = _DECLARATION.fullmatch(pipeline)
        if not declaration:
            return jinja_expression(pipeline, self._scope)
        name, _, operator, rest = declaration.groups()
        value = jinja_expression(rest, self._scope)
        if operator == ":=":
            return self._declare(name, value)
        if name not in self._scope:
            raise GoTemplateError(f"it never declares {name}")
        self._statement(f"set {self._scope[name]} = {value}")
        return self._scope[name]

    def _declare(self, name: str, value: str) -> str:
        """Each declaration gets a name of its own, since a namespace has no scopes."""
        variable = f"go.v{len(self._lines)}"
        self._statement(f"set {variable} = {value}")
        self._scope[name] = variable
        return variable

    def _print(self, expression: str) -> None:
        self._lines.append(f"{{{{- {expression} -}}}}")

    def _statement(self, statement: str) -> None:
        self._lines.append(f"{{%- {statement} -%}}")
