"""Asks llguidance about a small grammar, so that a check and the enforcement cannot differ."""

from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Literal

from gateway.reply.limits import new_matcher

if TYPE_CHECKING:
    from llguidance import LLTokenizer

Verdict = Literal["works", "empty", "fails"]

_PROBED_BYTES = 24


def checker(lark: str) -> Callable[[str], bool]:
    """Tells whether a text is a sentence of the grammar. None is, if it does not compile."""
    tokenizer = _byte_tokenizer()
    matcher = new_matcher(tokenizer, lark)

    def matches(text: str) -> bool:
        tokens = [*text.encode(errors="replace"), tokenizer.eos_token]
        return not matcher.is_error() and matcher.validate_tokens(tokens) == len(tokens)

    return matches


def probe(lark: str) -> Verdict:
    """Writes the start of a sentence, under far tighter limits than a reply runs with."""
    import llguidance

    matcher = llguidance.LLMatcher(_byte_tokenizer(), lark, log_level=0)
    for step in range(_PROBED_BYTES):
        mask = int.from_bytes(matcher.compute_bitmask()[:32], "little")
        if matcher.is_error():
            error = matcher.get_error()
            has_no_start = step == 0 and error.startswith("NoExtension")
            return "empty" if has_no_start or "Unsatisfiable" in error else "fails"
        if not mask:
            break
        matcher.consume_token((mask & 2**127 - 1 or mask).bit_length() - 1)  # ASCII if it can
    return "works"


@cache
def _byte_tokenizer() -> "LLTokenizer":
    import llguidance

    return llguidance.LLTokenizer("byte")
