"""What a template language reads in a message, and how text is written so that it reads none."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

NEVER = "(?!)"
Numbering = Callable[[str, Iterator[int]], str]


@dataclass(frozen=True)
class Syntax:
    placeholder: str = NEVER
    escapes: Mapping[str, str] = field(default_factory=dict)  # for each character that has one
    reserved: str = ""  # characters that have a meaning and no escape
    separator: str = NEVER  # stands between the forms of one message
    unnumbered: str = NEVER  # the start of a placeholder that takes the next argument
    numbering: Numbering | None = None  # gives it a number, from a count that starts at 1
    quotes_with_apostrophe: bool = False


def _number_printf(directive: str, numbers: Iterator[int]) -> str:
    """A width or a precision of `*` takes an argument too, before the value's."""
    rest = re.sub(r"\*", lambda _: f"*{next(numbers)}$", directive[1:])
    return f"%{next(numbers)}${rest}"


def _number_braces(placeholder: str, numbers: Iterator[int]) -> str:
    return re.sub(r"\{(?=[}:!.\[])", lambda _: f"{{{next(numbers) - 1}", placeholder)


_SIZE = r"(?:\d++|\*(?:\d++\$)?)"
_FIELD = rf"(?:\d++\$)?[-+ #0']*+{_SIZE}?(?:\.{_SIZE}?)?"
_CONVERSION = r"(?:hh?|ll?|[LqjzZt])?[A-Za-z@]"
_PERCENT = {"%": "%%"}
_BRACES = {"{": "{{", "}": "}}"}
_IN_BRACES = r"\{(?:[^{}]|\{[^{}]*+\})*+\}"
JAVA_CHOICE = r"\{\s*+\w++\s*+,\s*+choice\s*+,(?:[^{}]|\{[^{}]*+\})*+\}"

C_PRINTF = Syntax(
    rf"%{_FIELD}(?:<PRI\w++>|I?{_CONVERSION})",
    _PERCENT,
    unnumbered=r"%(?!\d++\$|m)",
    numbering=_number_printf,
)
JAVA_PRINTF = Syntax(
    r"%(?:\d++\$|<)?[-+ #0,(]*+\d*+(?:\.\d++)?[tT]?[A-Za-z]",
    _PERCENT,
    unnumbered=r"%(?!\d++\$|n)",
    numbering=_number_printf,
)
PRINTF = Syntax(
    rf"%{_FIELD}[lh]?[A-Za-z]", _PERCENT, unnumbered=r"%(?!\d++\$)", numbering=_number_printf
)
# Python's, Ruby's, Go's, Boost's and others', in which a directive cannot be given a number.
NAMED_PRINTF = Syntax(
    rf"%\{{\w++\}}|%\d++%|%(?:\([^()%]*+\)|<\w++>|\[\d++\])?{_FIELD}[lh]?[A-Za-z]",
    _PERCENT,
    unnumbered=r"%(?![(<{\[]|\d++[$%])",
)
GCC = Syntax(rf"%[<>']|%q?{_FIELD}q?(?:ll?|w)?[A-Za-z]", _PERCENT, unnumbered=r"%(?![<>'m]|\d++\$)")
PYTHON_BRACES = Syntax(_IN_BRACES, _BRACES, unnumbered=r"\{[}:!.\[]", numbering=_number_braces)
JAVA_BRACES = Syntax(rf"'[^'{{}}]*+[{{}}][^']*+'?|{_IN_BRACES}", {"'": "''"}, reserved="{}")
PERL_BRACES = Syntax(r"\{[A-Za-z_]\w*+\}")
QT = Syntax(r"%L?(?:\d\d?|n)")
SMALLTALK = Syntax(r"%\d", _PERCENT)
SHELL = Syntax(r"\$(?:\{\w++\}|(?a:[A-Za-z_]\w*+))", reserved="$")
LISP = Syntax(r"~[\d,#:@vV]*+[^\s~]", {"~": "~~"}, unnumbered=r"~(?![%&])")

# Where nothing names the language, only what is hardly ever prose counts as a placeholder.
_LIKELY_DIRECTIVE = (
    r"%(?:\d++\$|\([\w.-]++\))?[-+#0]?(?:\d++|\*)?(?:\.(?:\d++|\*))?(?:hh?|ll?|z)?[sdifgxXoucr@]"
    r"(?![a-z]{2})"
)
_LIKELY = (
    rf"{_LIKELY_DIRECTIVE}|%[A-Za-z_]\w*+%|%\d++(?!\$)|{JAVA_CHOICE}"
    r"|\{\{\{?[^{}]*+\}\}\}?|[$%#]?\{[^{}]*+\}"
)
_LIKELY_UNNUMBERED = r"%(?![({]|\d++(?:\$|$)|\w++%)|\{\}"


def guessed(message: str) -> Syntax:
    """A percent sign is doubled only in a message that is plainly a format string."""
    rest, directives = re.subn(f"%%|{_LIKELY_DIRECTIVE}", "", message)
    escapes = _PERCENT if directives and "%" not in rest else {}
    return Syntax(_LIKELY, escapes, reserved="{}", unnumbered=_LIKELY_UNNUMBERED)


def combined(*syntaxes: Syntax) -> Syntax:
    """For a message that several languages read. The first has precedence."""
    ordered = [syntax for syntax in syntaxes if syntax.unnumbered != NEVER]
    return Syntax(
        "|".join(syntax.placeholder for syntax in syntaxes),
        {key: value for syntax in syntaxes for key, value in syntax.escapes.items()},
        "".join(syntax.reserved for syntax in syntaxes),
        "|".join(syntax.separator for syntax in syntaxes),
        "|".join(syntax.unnumbered for syntax in syntaxes),
        ordered[0].numbering if len(ordered) == 1 else None,
        any(syntax.quotes_with_apostrophe for syntax in syntaxes),
    )
