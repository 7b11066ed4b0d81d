"""Chat templates are code from a model's author. They run in Jinja's sandbox.

The environment offers what templates written for transformers expect.
"""

import copy
import json
from collections.abc import Iterator
from typing import Any, NoReturn

import jinja2
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from gateway.prompt.clock import TemplateClock

_LIST_METHODS = ("append", "pop")  # templates written for llama.cpp use these


class _GenerationTag(Extension):
    """`{% generation %}` marks text for training. Here it only renders its body."""

    tags = {"generation"}  # noqa: RUF012 - Jinja declares the attribute

    def parse(self, parser: Parser) -> list[jinja2.nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


class _CopyingTemplate(jinja2.Template):
    """It may change lists, so it gets a copy of its variables."""

    def render(self, *args: Any, **kwargs: Any) -> str:
        return super().render(copy.deepcopy(dict(*args, **kwargs)))


class _SandboxWithLists(ImmutableSandboxedEnvironment):
    template_class = _CopyingTemplate

    def is_safe_attribute(self, obj: Any, attr: str, value: Any) -> bool:
        is_list_method = type(obj) is list and attr in _LIST_METHODS
        return is_list_method or super().is_safe_attribute(obj, attr, value)


def compile_template(source: str) -> jinja2.Template:
    changes_lists = any(f".{method}(" in source for method in _LIST_METHODS)
    sandbox = _SandboxWithLists if changes_lists else ImmutableSandboxedEnvironment
    environment = sandbox(
        trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols, _GenerationTag]
    )
    environment.filters["tojson"] = _to_json
    environment.globals.update(raise_exception=_raise_exception, strftime_now=_strftime_now)
    return environment.from_string(source)


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    """Jinja's own filter escapes for HTML, which no model was trained on."""
    if isinstance(value, Iterator):  # what Jinja's `map` and `select` give
        value = list(value)
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _raise_exception(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _strftime_now(pattern: str, days_ago: int = 0) -> str:
    return TemplateClock(None).strftime(pattern, days_ago)
