"""A schema's `pattern` as llguidance can take it: for the whole string, and with no assertion."""

import re
from dataclasses import dataclass

from gateway.reply.lark_rules import regex
from gateway.reply.limits import LONGEST_FORCED
from gateway.reply.matching import probe

_TOKEN = re.compile(
    r"""\\k<\w+> | \\[pPxu]\{[^{}]*\} | \\.
    | \[\^\](?![^\[]*\]) | \[\^?\]?(?:\[:\w+:\] | \\. | [^\]\\])*(?:\] | \\?\Z)
    | \(\?[a-z]+\) | \((?:\?(?:<?[=!] | P?<\w+> | [a-z-]*:))?
    | (?:[*+?] | \{\d+(?:,\d*)?\})\??
    | .""",
    re.DOTALL | re.VERBOSE,
)
_QUANTIFIER = re.compile(r"[*+?]|\{\d")
_LEAST_TIMES = re.compile(r"\{0*(\d{1,10})")
_FLAGS = re.compile(r"\(\?[a-z]+\)")
_BACKREFERENCE = re.compile(r"\\[1-9]|\\k<")
_LOOKAROUNDS = ("(?=", "(?!", "(?<=", "(?<!")
_STARTS = ("^", r"\A")
_ENDS = ("$", r"\z", r"\Z")
_ANYTHING = "(?s:.*)"
# JavaScript reads these, and Rust does not.
_RESPELLINGS = {"{": r"\{", "[^]": "(?s:.)", r"\0": r"\x00", r"\<": "<", r"\>": ">"}
_DEEPEST = 50
_LONGEST = 200_000  # characters; each takes 400 bytes to probe
_UNFIT = "the pattern is not valid, or too complex for a grammar"


@dataclass(frozen=True)
class WholeMatch:
    pattern: str | None  # None if nothing of it can be enforced
    shortfall: str = ""  # why it admits more than the schema's pattern, if it does


@dataclass
class _Group:
    opening: str
    options: "list[list[str | _Group]]"


def whole_match(pattern: str) -> WholeMatch:
    """A schema's pattern may match anywhere in a string, while a terminal matches all of it."""
    if len(pattern) > _LONGEST:
        return WholeMatch(None, _UNFIT)
    tokens = [_respelt(token) for token in _TOKEN.findall(pattern)]
    flags = tokens.pop(0)[2:-1] if tokens and _FLAGS.fullmatch(tokens[0]) else ""
    whole = _parsed(tokens, f"(?{flags}:")
    if whole and _least_length(whole) <= LONGEST_FORCED:
        _pad(whole, _STARTS, 0)
        _pad(whole, _ENDS, -1)
        dropped: list[str] = []
        text = _without_assertions(whole, dropped)
        if probe(f"start: {regex(text, ascii_classes='dw')}") != "fails":
            return WholeMatch(text, f"a grammar cannot check {dropped[0]}" if dropped else "")
    return WholeMatch(None, _UNFIT)


def _respelt(token: str) -> str:
    if token.startswith("[") and len(token) > 2 and "[:" not in token and token != "[^]":
        # Within a class, Rust gives these characters a meaning.
        inner = re.sub(r"\\.|[\[&~]", lambda found: "\\" + found[0][-1], token[1:], flags=re.DOTALL)
        return "[" + re.sub(r"\\.", lambda found: _RESPELLINGS.get(found[0], found[0]), inner)
    return _RESPELLINGS.get(token, token)


def _parsed(tokens: list[str], opening: str) -> _Group | None:
    groups = [_Group(opening, [[]])]
    for token in tokens:
        if token == "|":
            groups[-1].options.append([])
        elif token == ")":
            groups.pop()
        elif token.startswith("(") and not _FLAGS.fullmatch(token):
            is_named = token.endswith(">")  # one name may not come twice in a grammar
            group = _Group("(" if is_named else token, [[]])
            groups[-1].options[-1].append(group)
            groups.append(group)
        else:
            groups[-1].options[-1].append(token)
        if not 0 < len(groups) <= _DEEPEST:
            return None
    return groups[0] if len(groups) == 1 else None


def _least_length(item: str | _Group) -> int:
    """Of its longest option. Whatever is optional, or takes no room, counts once."""
    if isinstance(item, str):
        return 1
    longest = 0
    for items in item.options:
        lengths = [0]
        for each in items:
            if isinstance(each, str) and (times := _LEAST_TIMES.match(each)):
                lengths[-1] *= max(int(times[1]), 1)
            else:
                lengths.append(_least_length(each))
        longest = max(longest, sum(lengths))
    return longest


def _pad(group: _Group, anchors: tuple[str, ...], side: int, *, anchored: bool = False) -> None:
    """At one side of each option, removes the anchor, or lets any text come if there is none."""
    for items in group.options:
        has_anchor = anchored
        while _edge(items, side) in anchors:
            del items[side]
            has_anchor = True
        edge = _edge(items, side)
        if isinstance(edge, _Group) and _holds(edge, anchors):
            _pad(edge, anchors, side, anchored=has_anchor)
        elif not has_anchor:
            items.insert(0 if side == 0 else len(items), _ANYTHING)


def _edge(items: list[str | _Group], side: int) -> str | _Group:
    """Empty if there is no item at that side, or it may be repeated."""
    is_repeated = side == 0 and len(items) > 1 and _is_quantifier(items[1])
    return "" if is_repeated or not items else items[side]


def _holds(item: str | _Group, anchors: tuple[str, ...]) -> bool:
    if isinstance(item, str):
        return item in anchors
    inner = [each for items in item.options for each in items]
    return item.opening not in _LOOKAROUNDS and any(_holds(each, anchors) for each in inner)


def _is_quantifier(item: str | _Group) -> bool:
    return isinstance(item, str) and bool(_QUANTIFIER.match(item))


def _without_assertions(item: str | _Group, dropped: list[str]) -> str:
    """What is left matches all that the item did. `dropped` is told what went."""
    if isinstance(item, _Group):
        if item.opening in _LOOKAROUNDS:
            dropped.append("a lookahead or lookbehind")
            return "(?:)"
        options = [
            "".join(_without_assertions(each, dropped) for each in items) for items in item.options
        ]
        return f"{item.opening}{'|'.join(options)})"
    if _BACKREFERENCE.match(item):
        dropped.append("a backreference")
        return _ANYTHING
    if item in (*_STARTS, *_ENDS, r"\b", r"\B"):
        dropped.append("a word boundary or an inner anchor")
        return "(?:)"
    return item
