"""Code as text and spans, whose few classes the page's style sheet colours."""

from functools import lru_cache
from itertools import groupby

from pygments.lexer import Lexer
from pygments.lexers import get_lexer_by_name
from pygments.token import Token, _TokenType
from pygments.util import ClassNotFound

from gateway.web.markdown.node import Node, element

# The first that holds a token gives its class.
CLASSES = {
    Token.Comment.Preproc: "keyword",
    Token.Comment: "comment",
    Token.Keyword: "keyword",
    Token.Operator.Word: "keyword",
    Token.Name.Tag: "keyword",
    Token.String: "string",
    Token.Number: "number",
    Token.Name.Function: "name",
    Token.Name.Class: "name",
    Token.Name.Builtin: "name",
    Token.Name.Decorator: "name",
    Token.Name.Attribute: "name",
    Token.Generic.Inserted: "inserted",
    Token.Generic.Deleted: "deleted",
}


def highlight(code: str, language: str) -> list[Node]:
    lexer = _lexer(language.lower())
    if lexer is None:
        return [code]
    tokens = list(lexer.get_tokens(code))
    if "".join(text for _, text in tokens) != code:
        return [code]  # some lexers rewrite what they read
    nodes: list[Node] = []
    for name, run in groupby(tokens, key=lambda token: _class_of(token[0])):
        text = "".join(text for _, text in run)
        nodes.append(element("span", [text], {"class": name}) if name else text)
    return nodes


@lru_cache(256)  # an unknown name is looked for in every installed package
def _lexer(language: str) -> Lexer | None:
    try:
        return get_lexer_by_name(language, stripnl=False, ensurenl=False, startinline=True)
    except ClassNotFound:
        return None


def _class_of(kind: _TokenType) -> str | None:
    lineage = kind.split()
    return next((name for parent, name in CLASSES.items() if parent in lineage), None)
