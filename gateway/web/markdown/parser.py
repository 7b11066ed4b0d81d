"""CommonMark with GitHub's tables, changed only where it would lose part of a model's reply."""

import re

from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock, table
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token

MAX_NESTING = 100  # the parser drops what lies deeper
FORMULA = re.compile(
    r"""
      \\\( [^`]{1,2000}? \\\)
    | \\\[ (?=[^`\]]{0,2000}? (?:[=^_+]|\\[A-Za-z])) [^`]{1,2000}? \\\]  # else escaped brackets
    | \$\$ [^`$]{1,2000} \$\$
    | \$ (?=[^\s*]) [^`$\n]{1,500} (?<=[^\s*]) \$ (?!\w)  # but not two prices
    """,
    re.VERBOSE,
)
FORMULA_CLOSERS = {"$$": "$$", "\\[": "\\]"}
MOST_FORMULA_LINES = 100
# A code span or a formula may hold a bar.
CELL = re.compile(rf"((?:{FORMULA.pattern}|\\.|(`+).+?\2|[^|])*)(?:\||$)", re.VERBOSE)


def create_parser() -> MarkdownIt:
    options = {"html": False, "inline_definitions": True, "maxNesting": MAX_NESTING}
    parser = MarkdownIt("js-default", options)
    parser.block.ruler.at("table", _table_with_all_cells, {"alt": ["paragraph", "reference"]})
    interrupts = ["paragraph", "reference", "blockquote", "list"]
    parser.block.ruler.before("table", "formula", _formula_on_lines, {"alt": interrupts})
    parser.inline.ruler.before("escape", "formula", _formula)
    return parser


def _formula(state: StateInline, silent: bool) -> bool:
    """LaTeX stays as it is written. Markdown would take its backslashes and asterisks."""
    found = FORMULA.match(state.src, state.pos, state.posMax)
    if not found:
        return False
    if not silent:
        state.push("formula", "var", 0).content = found[0]
    state.pos = found.end()
    return True


def _formula_on_lines(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """A line of it may begin with a minus, or be an equals sign, yet is no list or heading."""
    opening = _line(state, start)
    closer = FORMULA_CLOSERS.get(opening[:2])
    if not closer or closer in opening[2:] or state.is_code_block(start):
        return False
    for last in range(start + 1, min(end, start + MOST_FORMULA_LINES)):
        line = _line(state, last)
        if line.startswith("```") or (line and state.sCount[last] < state.blkIndent):
            return False
        if closer in line:
            break
    else:
        return False
    if not silent:
        token = state.push("formula_block", "var", 0)
        token.content = state.getLines(start, last + 1, state.sCount[start], False)
        token.map = [start, last + 1]
        state.line = last + 1
    return True


def _line(state: StateBlock, number: int) -> str:
    """Without its indent, and without the marks of the lists and quotes around it."""
    return state.src[state.bMarks[number] + state.tShift[number] : state.eMarks[number]]


def _table_with_all_cells(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """GitHub drops the cells that a row has too many, which a bar in a cell's text makes."""
    first = len(state.tokens)
    if not table(state, start, end, silent):
        return False
    rows: dict[int, list[Token]] = {}
    for token in state.tokens[first:]:
        if token.type == "inline" and token.map:
            rows.setdefault(token.map[0], []).append(token)
    for line, cells in rows.items():
        contents = _split_row(_line(state, line), len(cells))
        for cell, content in zip(cells, contents, strict=True):
            cell.content = content
    return True


def _split_row(text: str, columns: int) -> list[str]:
    text = re.sub(r"^\||(?<!\\)\|$", "", text.strip())
    cells = re.split(r"(?<!\\)\|", text)
    if len(cells) > columns:
        cells = [found[1] for found in CELL.finditer(text) if found[0]]
    cells += [""] * (columns - len(cells))
    cells[columns - 1 :] = ["|".join(cells[columns - 1 :])]
    return [cell.replace("\\|", "|").strip() for cell in cells]
