"""The format language that each of gettext's flags names."""

from collections.abc import Sequence

from gateway.translation.documents.messages import syntax
from gateway.translation.documents.messages.syntax import Syntax

_LANGUAGES = {
    "c": syntax.C_PRINTF,
    "objc": syntax.C_PRINTF,
    "awk": syntax.PRINTF,
    "javascript": syntax.PRINTF,
    "perl": syntax.PRINTF,
    "php": syntax.PRINTF,
    "tcl": syntax.PRINTF,
    "java-printf": syntax.JAVA_PRINTF,
    "python": syntax.NAMED_PRINTF,
    "boost": syntax.NAMED_PRINTF,
    "elisp": syntax.NAMED_PRINTF,
    "go": syntax.NAMED_PRINTF,
    "librep": syntax.NAMED_PRINTF,
    "lua": syntax.NAMED_PRINTF,
    "ruby": syntax.NAMED_PRINTF,
    "gcc-internal": syntax.GCC,
    "gfc-internal": syntax.GCC,
    "python-brace": syntax.PYTHON_BRACES,
    "c++": syntax.PYTHON_BRACES,
    "csharp": syntax.PYTHON_BRACES,
    "rust": syntax.PYTHON_BRACES,
    "java": syntax.JAVA_BRACES,
    "perl-brace": syntax.PERL_BRACES,
    "qt": syntax.QT,
    "qt-plural": syntax.QT,
    "kde": syntax.QT,
    "kde-kuit": syntax.QT,
    "smalltalk": syntax.SMALLTALK,
    "ycp": syntax.SMALLTALK,
    "sh": syntax.SHELL,
    "lisp": syntax.LISP,
    "scheme": syntax.LISP,
}


def syntax_of(flags: Sequence[str], message: str) -> Syntax:
    names = [flag.removesuffix("-format").removeprefix("possible-") for flag in flags]
    named = [_LANGUAGES[name] for name in dict.fromkeys(names) if name in _LANGUAGES]
    return syntax.combined(*named) if named else syntax.guessed(message)
