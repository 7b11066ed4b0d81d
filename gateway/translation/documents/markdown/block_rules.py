"""Block rules for what site generators add to Markdown. Each marks where its title is, if any."""

import re

from markdown_it.rules_block import StateBlock

from gateway.translation.documents.markdown.elements import is_kept
from gateway.translation.documents.markdown.inline_rules import ATTRIBUTES

_CODE_TAG = r"(highlight|comment|code|codeblock|mermaid|katex|math)\b"
_CODE_DIRECTIVE = r"(?:code|math|mermaid|toctree|literalinclude|raw|eval-rst|auto)"
_TEX_ENVIRONMENT = (
    r"(?:equation|eqnarray|(?:fl)?align(?:ed|at)?|gather|multline|split|cases|array|tabular"
    r"|[pbBvV]?matrix|tikzpicture)\*?"
)
# The first line of a block that holds no prose, and its end. `{}` is the name that it began with.
_VERBATIM = (
    (re.compile(r"\$\$(?=$| *+\\|.*[=^_])(?!.*\$\$)"), r"\$\$"),
    (re.compile(r"\\\[\s*$"), r"\\\]"),
    (re.compile(rf"\\begin\{{({_TEX_ENVIRONMENT})\}}"), r"\\end\{{{}\}}"),
    (re.compile(rf"\{{%-? *{_CODE_TAG}"), r"\{{%-? *end{}"),
    (re.compile(rf"\{{\{{[<%] *{_CODE_TAG}"), r"\{{\{{[<%] */ *{}"),
    (re.compile(rf":{{3,}}+ *\{{{_CODE_DIRECTIVE}"), r"^:::"),
)

_DIRECTIVES = (
    re.compile(r":{3,}+ *+[\w-]++\[(?P<title>.+)\](?:\{[^{}]*+\})?"),
    re.compile(r":{3,}+ *+(?:[\w-]++|\{admonition\}) ++(?P<title>[^\W\d_][^=]*+)"),
    re.compile(r":::.*"),
    re.compile(r"\[![A-Za-z]++\][-+]?(?: ++(?P<title>.+))?"),  # an alert
    re.compile(r"(?:(?:\{%(?:(?!%\}).)*+%\}|\{\{[<%](?:(?![>%]\}\}).)*+[>%]\}\}) *+)++"),
    re.compile(r"""<\w++(?: class="[^"]*+")? markdown(?:="(?:1|block)")?(?: class="[^"]*+")?>"""),
    re.compile(ATTRIBUTES),
    re.compile(r"\{:[^{}]*+\}|\[TOC\]|\[\[_?(?:TOC|toc)_?\]\]|-+8<-+(?: .*)?"),
)
_OPTION = re.compile(r":[\w-]++:(?: .*)?")
_ADMONITIONS = (
    re.compile(r'(?:!!!|\?\?\?\+?|===[+!]?)(?: *+[\w-]++)*+ ++"(?P<title>.*)"'),
    re.compile(r"(?:!!!|\?\?\?\+?) *+[\w-]++(?: ++(?:inline|end)\b)*+(?: ++(?P<title>.+))?"),
)


def verbatim(state: StateBlock, first: int, end: int, silent: bool) -> bool:
    """Display maths, and template tags that enclose code."""
    if not _starts_with(state, first, "$\\{:"):
        return False
    text = _line(state, first)
    for opening, closing in _VERBATIM:
        if not (match := opening.match(text)):
            continue
        if match.groups():
            closing = closing.format(re.escape(match[1]))
        last = _closing_line(state, re.compile(closing), text[match.end() :], first, end)
        if last is None:
            return False
        if not silent:
            state.push("verbatim", "", 0).map = [first, last + 1]
            state.line = last + 1
        return True
    return False


def directive(state: StateBlock, first: int, end: int, silent: bool) -> bool:
    """A line that stands by itself: `:::`, `[!NOTE]`, `{% if x %}`, `<div markdown>`."""
    match = _match(_DIRECTIVES, state, first)
    if match and match[0].startswith("<"):
        is_indented = first + 1 < end and state.is_code_block(first + 1)
        if is_indented or is_kept(match[0]):
            return False  # what follows is read as HTML
    if match and not silent:
        _push(state, match, first)
        has_options = match[0].lstrip(": ").startswith("{")
        while has_options and state.line < end and _OPTION.fullmatch(_line(state, state.line)):
            state.line += 1
    return match is not None


def admonition(state: StateBlock, first: int, end: int, silent: bool) -> bool:
    """MkDocs' `!!! note` and `=== "Tab"`, whose indented content is no code."""
    match = _match(_ADMONITIONS, state, first)
    if match and not silent:
        _push(state, match, first)
        indent = state.blkIndent
        state.blkIndent = state.sCount[first] + 4
        state.level += 1
        state.md.block.tokenize(state, first + 1, end)
        state.level -= 1
        state.blkIndent = indent
    return match is not None


def _starts_with(state: StateBlock, line: int, characters: str) -> bool:
    """A quick test, since every line of a paragraph is tried with every rule."""
    start = state.bMarks[line] + state.tShift[line]
    return state.src[start : start + 1] in characters and not state.is_code_block(line)


def _line(state: StateBlock, line: int) -> str:
    return state.src[state.bMarks[line] + state.tShift[line] : state.eMarks[line]].rstrip(" \t")


def _match(
    patterns: tuple[re.Pattern[str], ...], state: StateBlock, line: int
) -> re.Match[str] | None:
    if not _starts_with(state, line, ":[{-!?=<"):
        return None
    text = _line(state, line)
    return next(filter(None, (pattern.fullmatch(text) for pattern in patterns)), None)


def _push(state: StateBlock, match: re.Match[str], line: int) -> None:
    token = state.push("directive", "", 0)
    token.map = [line, line + 1]
    if match.groupdict().get("title"):
        token.content = match["title"]
        token.markup = match.string[match.end("title") :]
    state.line = line + 1


def _closing_line(
    state: StateBlock, closing: re.Pattern[str], rest: str, first: int, end: int
) -> int | None:
    if closing.search(rest):
        return first
    # To search the same lines again would be quadratic in blocks that never end.
    searched = state.env.setdefault("searched", {})
    known = searched.get(closing, range(0))
    start = known.stop if first in known else first + 1
    for line in range(start, end):
        if closing.search(_line(state, line)):
            return line
    searched[closing] = range(first, max(start, end))
    return None
