"""Translates an expression of Go's text/template, a pipeline, into one of Jinja."""

import json
import re
from collections import deque
from collections.abc import Mapping, Sequence

STRING = r'"(?:\\.|[^"\\])*"|`[^`]*`'
_WORD = re.compile(rf"{STRING}|\(|\)(?:\.\w+)*|\||[^\s()|]+")
_FIELDS = re.compile(r"(\$\w*)?((?:\.[A-Za-z]\w*)*)", re.ASCII)
_PLAIN_FORMAT = re.compile(r'"([^%]|%[sd%])*"')  # it means the same in Go and in Python
_CONSTANTS = {"true": "true", "false": "false", "nil": "none"}
# For each function, its Jinja by the number of its arguments.
_FUNCTIONS = {
    "not": {1: "not {}"},
    "ne": {2: "{} != {}"},
    "lt": {2: "{} < {}"},
    "le": {2: "{} <= {}"},
    "gt": {2: "{} > {}"},
    "ge": {2: "{} >= {}"},
    "len": {1: "{} | length"},
    "index": {2: "{}[{}]", 3: "{}[{}][{}]"},
    "slice": {2: "{}[{}:]", 3: "{}[{}:{}]"},
    "json": {1: "{} | tojson(separators=(',', ':'))"},
    "currentDate": {0: "strftime_now('%Y-%m-%d')"},
    "yesterdayDate": {0: "strftime_now('%Y-%m-%d', days_ago=1)"},
}

Scope = Mapping[str, str]  # the Jinja for each of Go's variables, and for "."


class GoTemplateError(ValueError):
    """The template is broken, or uses what we do not translate."""


def jinja_expression(pipeline: str, scope: Scope) -> str:
    words = deque(_WORD.findall(pipeline))
    expression = _pipeline(words, scope)
    if words:
        raise GoTemplateError("it closes a parenthesis that is not open")
    return expression


def jinja_string(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _pipeline(words: deque[str], scope: Scope) -> str:
    value = _command(words, scope, piped=[])
    while words and words[0] == "|":
        words.popleft()
        value = _command(words, scope, piped=[value])
    return value


def _command(words: deque[str], scope: Scope, piped: Sequence[str]) -> str:
    function = None
    if words and words[0].isidentifier() and words[0] not in _CONSTANTS:
        function = words.popleft()
    arguments = []
    while words and words[0][0] not in "|)":
        arguments.append(_operand(words, scope))
    arguments += piped

    if function:
        return f"({_call(function, arguments)})"
    if len(arguments) != 1:
        raise GoTemplateError("it has an empty action, or calls a method")
    return arguments[0]


def _call(function: str, arguments: Sequence[str]) -> str:
    if function in ("and", "or") and arguments:
        return f" {function} ".join(arguments)
    if function == "eq" and len(arguments) > 1:
        return f"{arguments[0]} in [{', '.join(arguments[1:])}]"
    if function == "printf" and arguments and _PLAIN_FORMAT.fullmatch(arguments[0]):
        return f"{arguments[0]} | format({', '.join(arguments[1:])})"
    if form := _FUNCTIONS.get(function, {}).get(len(arguments)):
        return form.format(*arguments)
    raise GoTemplateError(f"it uses {function}")


def _operand(words: deque[str], scope: Scope) -> str:
    word = words.popleft()
    if word == "(":
        value = _pipeline(words, scope)
        if not words:
            raise GoTemplateError("it leaves a parenthesis open")
        return value + words.popleft().removeprefix(")")
    if re.fullmatch(STRING, word):
        return jinja_string(_unquoted(word))
    if re.fullmatch("-?[0-9]+", word):
        return str(int(word))
    if word in _CONSTANTS:
        return _CONSTANTS[word]
    if word == ".":
        return scope["."]
    if word.isidentifier():
        return f"({_call(word, [])})"

    fields = _FIELDS.fullmatch(word)
    if not fields or (fields[1] or ".") not in scope:
        raise GoTemplateError(f"it uses {word}")
    return scope[fields[1] or "."] + fields[2]


def _unquoted(literal: str) -> str:
    if literal.startswith("`"):
        return literal[1:-1]
    try:
        return str(json.loads(literal))  # JSON has Go's usual escapes
    except ValueError:
        raise GoTemplateError(f"it uses the string {literal}") from None
