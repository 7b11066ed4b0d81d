"""The tags of Jinja, Django, Liquid, Handlebars, Go, PHP, ERB and the like.

No pattern looks past the next tag of its own kind, so unclosed ones take linear time.
"""

import re

_IN_BRACES = r"\{(?:[^{}]|\{[^{}]*+\})*+\}"
_STRING = r""""[^"{}\n]*+"|'[^'{}\n]*+'"""
# Markup between two pairs of braces shows that they are only text.
_NO_MARKUP = r"[^{}<]|<(?!/|script|style)"

TEMPLATE_TAG = "(?s:{})".format(
    "|".join(
        (
            r"\{\{!?--(?:(?!\{\{!?--).)*?--\}\}",
            rf"\{{\{{\{{(?:{_NO_MARKUP})*+\}}\}}\}}",
            rf"\{{\{{(?:{_STRING}|{_NO_MARKUP}|{_IN_BRACES})*+\}}\}}",
            r"\{%-?\s*+(?:comment|highlight)\b(?:(?!\{%).)*+\{%-?\s*+end\w++\s*+-?%\}",
            r"\{%(?:(?!\{%|%\}).)*+%\}",
            r"\{#(?:(?!\{#|#\}).)*+#\}",
            r"<%(?:(?!<%|%>).)*+%>",
            r"<\?(?:php\b|=)(?:(?!\?>).)*+(?:\?>|\Z)",
            r"<\?\s(?:(?!<\?|\?>).)*+\?>",
        )
    )
)
_VALUE = re.compile(
    r"\{\{(?![-~\s]*+(?:[#/^]|(?:if|else|end|range|with|define|block)\b(?![.(])))"
    r"|\{%-?\s*+(?:cycle|firstof|now|static|t|trans|translate|url)\b"
    r"|<%[=-]|<\?=|<\?(?:php)?\s++(?:echo|print|_e|esc_html_e)\b"
)


def prints_value(source: str, start: int) -> bool:
    """Such a tag is a word of its sentence. Any other may be a branch, which no word may cross."""
    return _VALUE.match(source, start) is not None
