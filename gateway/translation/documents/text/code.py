"""Finds the code in plain text. Each row is given as its margin and its text."""

import re
from collections.abc import Sequence
from itertools import groupby

Rows = Sequence[tuple[str, str]]

_FENCE = re.compile(r"(?:(?:[-*+]|\d{1,3}[.)]) ++)?(`{3,}+(?!.*`)|~{3,}+(?!.*~))\s*+(.*)")
_COMMAND = (
    "apt|apt-get|brew|cargo|cd|chmod|cmake|conda|cp|curl|docker|git|mkdir|mv|npm|npx|pip3?|pipx"
    "|python3?|rm|sudo|tar|uv|wget|yarn"
)
_CODE = re.compile(
    rf"(?:\$|{_COMMAND}) \S|\./\w|#(?:include|define|!)|[\])}}]++[;,]?$|@[\w.]++(?:\(|$)"
    r"|(?:from [\w.]++ )?import [\w.*]++(?:$|,| as )|(?:def|class|fn|func|function) \w++[(:]"
    r"|(?:(?:const|let|var|export|int) )?[\w.\[\]\"'-]++ ?[-+:]?= ?\S|(?:await )?[\w.]++\((?!s\))"
    r"|(?:if|for|while|with|elif) .*[=(\[_.].*[:{]$|for \w++ in \S++:$|(?:else|try|finally):$"
    r"|make(?: install| check| test| [A-Z_]++=.*)?$|[a-z][\w-]*+ (?:\w++ )?--?[a-z]"
    r"|return\b(?: \S++)?$|.*(?:\{|\w\(.{0,200}\);)$|\"[^\"]++\": |SELECT .* FROM "
)
_SENTENCE = re.compile(
    r"(?:\b[^\W\d_]++,? ){6}|^(?=[\w ,.=]++$).* (?:the|y?our|my|are|was|each|is(?! not)) [a-z]{3}"
)


def fenced_code(rows: Rows) -> tuple[set[int], list[str]]:
    """The rows' numbers, and a warning if a fence is left open."""
    fences = {at: fence for at, (_, text) in enumerate(rows) if (fence := _FENCE.match(text))}
    last_tildes = max((at for at, fence in fences.items() if "~" in fence[1]), default=0)
    code: set[int] = set()
    start = None
    for at, fence in fences.items():
        if start is None:
            is_rule = "~" in fence[1] and at == last_tildes
            if not is_rule and not _adorns_heading(rows, at):
                start = at
        elif fence[0].strip().startswith(fences[start][1]) and not fence[2]:
            code.update(range(start, at + 1))
            start = None
    if start is None:
        return code, []
    code.update(range(start, len(rows)))
    problem = f"The code fence in line {start + 1} is never closed"
    return code, [f"{problem}, so what follows it is not translated."]


def _adorns_heading(rows: Rows, at: int) -> bool:
    """Tildes and backticks also underline headings, or stand between parts as a rule."""
    rule = rows[at][1].rstrip()
    if len(set(rule)) > 1:
        return False
    above = rows[at - 1][1].rstrip() if at else ""
    if rule[0] == "~" and (len(rule) > 4 or len(above) == len(rule)):
        return True
    return len(rule) > 3 and len(above) == len(rule) and not above.endswith(":")


def indented_code(rows: Rows) -> set[int]:
    """Quotations and licences are indented too, so the rows must also look like code."""
    code: set[int] = set()
    introduction = ("", "")  # the last row that is not code
    for is_blank, group in groupby(range(len(rows)), lambda at: not rows[at][1]):
        if is_blank:
            continue
        block = list(group)
        if rows[block[0]][0].lstrip() == ">>> " and _is_code([rows[block[0]][1]]):
            code.update(block)  # a Python session, and no quotation
            continue
        for is_indented, stretch in groupby(block, lambda at: _indent(rows[at][0]) >= 2):
            numbers = list(stretch)
            is_deeper = _indent(rows[numbers[0]][0]) > _indent(introduction[0])
            is_set_off = numbers[0] == block[0] or introduction[1].rstrip().endswith(":")
            is_literal = is_deeper and _introduces_literal(introduction[1])
            looks_so = is_set_off and _is_code([rows[at][1] for at in numbers])
            if is_indented and (is_literal or looks_so):
                code.update(numbers)
            else:
                introduction = rows[numbers[-1]]
    return code


def _introduces_literal(text: str) -> bool:
    """As in reStructuredText."""
    if text.startswith(".. "):
        return text.startswith((".. code", ".. sourcecode", ".. image", ".. math", ".. |"))
    return text.rstrip().endswith("::")


def _indent(margin: str) -> int:
    return len(margin.lstrip("\ufeff").rpartition(">")[2].expandtabs(4))


def _is_code(texts: Sequence[str]) -> bool:
    texts = [text.rstrip()[:500] for text in texts if not text.startswith(("# ", "// "))]
    prose = [bool(_SENTENCE.search(text)) and '"' not in text and "#" not in text for text in texts]
    code = sum(bool(_CODE.match(text)) for text, no in zip(texts, prose, strict=True) if not no)
    return code > sum(prose) and 3 * code >= len(texts)
