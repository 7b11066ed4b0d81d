"""A schema's `pattern` may match anywhere in a string, while a terminal must match the whole."""

import re

_TOKEN = re.compile(r"\\.|\[\^?\]?(?:\\.|[^\]\\])*\]|.", re.DOTALL)
_ANYTHING = "(?s:.*)"


def whole_match(pattern: str) -> str | None:
    """The pattern without anchors. None if one of them lies within a group."""
    options = []
    for tokens in _alternatives(pattern):
        tokens = tokens[1:] if tokens[:1] == ["^"] else [_ANYTHING, *tokens]
        tokens = tokens[:-1] if tokens[-1:] == ["$"] else [*tokens, _ANYTHING]
        if "^" in tokens or "$" in tokens:
            return None
        options.append("".join(tokens))
    return f"(?:{'|'.join(options)})"


def _alternatives(pattern: str) -> list[list[str]]:
    """The tokens of each outermost alternative."""
    alternatives: list[list[str]] = [[]]
    depth = 0
    for token in _TOKEN.findall(pattern):
        depth += (token == "(") - (token == ")")
        if token == "|" and depth == 0:
            alternatives.append([])
        else:
            alternatives[-1].append(token)
    return alternatives
