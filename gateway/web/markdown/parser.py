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
    | \\\[ (?=[^`\]]{0,2000}? (?:[=^_+\n]|\\[A-Za-z])) [^`]{1,2000}? \\\]  # else escaped brackets
    | \\begin\{(?P<environment>[\w*]+)\} [^`]{1,4000}? \\end\{(?P=environment)\}
    | (?<!\$) \$\$ [^`$]{1,2000} \$\$ (?!\$)
    | \$ (?=[^\s*]) [^`$\n]{1,500} (?<=[^\s*]) \$ (?!\w)  # but not two prices
    """,
    re.VERBOSE,
)
OPENER = re.compile(r"\\\[|\\begin\{[\w*]+\}|(?<!\$)\$\$(?!\$)")
CODE_SPAN = r"(?P<ticks>`+).+?(?P=ticks)"
NO_PART_OF_A_FORMULA = re.compile(r"```|~~~|#+ ")
MOST_FORMULA_LINES = 100
TIMES_OR_POWER = re.compile(r"(?<=[A-Za-z0-9)])\*\*?(?=[0-9])")
# A code span or a formula may hold a bar.
CELL = re.compile(rf"((?:{FORMULA.pattern}|\\.|{CODE_SPAN}|[^|])*)(?:\||$)", re.VERBOSE)
ESCAPED_BAR = re.compile(rf"(?P<formula>{FORMULA.pattern})|\\\|", re.VERBOSE)


def create_parser() -> MarkdownIt:
    options = {"html": False, "inline_definitions": True, "maxNesting": MAX_NESTING}
    parser = MarkdownIt("js-default", options)
    parser.block.ruler.at("table", _table_with_all_cells, {"alt": ["paragraph", "reference"]})
    parser.block.ruler.before("lheading", "formula", _formula_on_lines, {"alt": ["paragraph"]})
    parser.inline.ruler.before("escape", "formula", _formula)
    parser.inline.ruler.before("emphasis", "arithmetic", _arithmetic)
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


def _arithmetic(state: StateInline, silent: bool) -> bool:
    """The asterisks of 2*3*4 and x**2 are no emphasis."""
    found = TIMES_OR_POWER.match(state.src, state.pos, state.posMax)
    if not found:
        return False
    if not silent:
        state.pending += found[0]
    state.pos = found.end()
    return True


def _formula_on_lines(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """Keeps a formula's lines in one paragraph, though one may begin as a list's item does."""
    text = _line(state, start)
    if not _has_open_formula(text) or state.is_code_block(start):
        return False
    may_have_gaps = bool(OPENER.fullmatch(text.split()[-1]))
    for last in range(start + 1, min(end, start + MOST_FORMULA_LINES)):
        line = _line(state, last)
        leaves_list = line and state.sCount[last] < state.blkIndent
        if NO_PART_OF_A_FORMULA.match(line) or leaves_list or not (line or may_have_gaps):
            return False
        text += f"\n{line}"
        if not _has_open_formula(text):
            break
    else:
        return False
    if not silent:
        state.line = last + 1
        state.push("paragraph_open", "p", 1).map = [start, state.line]
        inline = state.push("inline", "", 0)
        inline.content = text
        inline.children = []
        state.push("paragraph_close", "p", -1)
    return True


def _has_open_formula(text: str) -> bool:
    if not OPENER.search(text):
        return False
    return bool(OPENER.search(FORMULA.sub("", re.sub(CODE_SPAN, "", text))))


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
    return [ESCAPED_BAR.sub(lambda found: found["formula"] or "|", cell).strip() for cell in cells]
