"""The limits of llguidance, set so that a grammar which compiles also runs to its end."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from gateway.reply.lark_syntax import VERBATIM

if TYPE_CHECKING:
    from llguidance import LLMatcher, LLTokenizer

# Its compiler recurses from rule to rule, and past 1,600 of them overflows a stack of 8 MiB.
DEEPEST_RULES = 800
# It works out all the text that a pattern leaves no choice about, and no limit stops it in time.
LONGEST_FORCED = 10_000  # characters
# That takes 600 bytes for each character. A grammar with a longer stretch has nothing worked out,
# so the model may spell its text in odd tokens.
LONGEST_WORKED_OUT = 50_000  # characters
NO_FORCING = '\n%llguidance {"no_forcing": true}'
# No limit stops it from intersecting patterns, whose states multiply.
MOST_PATTERNS = 12  # for one string

_DEFINITION = re.compile(r"^[ \t]*[?!]?([A-Za-z_][\w-]*+)[^:\n|\"/]*+:", re.MULTILINE)
_VERBATIM = re.compile(VERBATIM)
_NAME = re.compile(r"[A-Za-z_][\w-]*")


def new_matcher(tokenizer: "LLTokenizer", grammar: str) -> "LLMatcher":
    import llguidance

    # A limit on a step ends a reply midway, so these allow a second or two, which only the request
    # itself waits for. The limit on items also bounds the text that is worked out ahead, which
    # would take gigabytes for a grammar as small as `start: "a" start`.
    most_items = min(50_000 + 20 * len(grammar), 20_000_000)
    limits = llguidance.LLParserLimits(
        max_items_in_row=500_000,
        step_max_items=most_items,
        step_lexer_fuel=20_000_000,
        initial_lexer_fuel=5_000_000,
        precompute_large_lexemes=False,  # it would spend the fuel for compiling on masks
        verbose_errors=False,
    )
    return llguidance.LLMatcher(tokenizer, grammar, log_level=0, limits=limits)


def probing_matcher(tokenizer: "LLTokenizer", grammar: str) -> "LLMatcher":
    """For one string or number. What is hard for it could be too hard with a real vocabulary."""
    import llguidance

    limits = llguidance.LLParserLimits(
        step_lexer_fuel=1_000_000,
        max_lexer_states=5000,
        precompute_large_lexemes=False,
        verbose_errors=False,
    )
    return llguidance.LLMatcher(tokenizer, grammar, log_level=0, limits=limits)


def has_long_stretch(lark: str) -> bool:
    """Whether it goes on for long with no alternative and no new rule."""
    if len(lark) <= LONGEST_WORKED_OUT:
        return False
    stretches = _VERBATIM.sub(_without_literal_bars, lark).replace("\n", "|").split("|")
    return max(map(len, stretches)) > LONGEST_WORKED_OUT


def _without_literal_bars(found: re.Match[str]) -> str:
    is_string = found[0].startswith('"')
    return found[0].replace("|", " ") if is_string else found[0]


def is_too_deep(lark: str) -> bool:
    """Follows the rules from `start` as the compiler does: depth first, and each only once."""
    _, *pieces = _DEFINITION.split(lark)
    bodies = dict(zip(pieces[::2], pieces[1::2], strict=True))
    path: list[Iterator[str]] = [iter(["start"])]
    while path and len(path) <= DEEPEST_RULES:
        name = next(path[-1], None)
        if name is None:
            path.pop()
        elif name in bodies:
            path.append(iter(_NAME.findall(bodies.pop(name))))
    return bool(path)
