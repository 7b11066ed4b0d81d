"""Asks llguidance about a small grammar, so that a check and the enforcement cannot differ."""

import random
import string
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Literal

from gateway.reply.limits import LONGEST_FORCED, new_matcher, probing_matcher

if TYPE_CHECKING:
    from llguidance import LLTokenizer

Verdict = Literal["works", "empty", "fails"]

_PROBED_BYTES = 16


def checker(lark: str) -> Callable[[str], bool]:
    """Tells whether a text is a sentence of the grammar. None is, if it does not compile."""
    tokenizer = _tokenizer()
    matcher = new_matcher(tokenizer, lark)

    def matches(text: str) -> bool:
        tokens = [*text.encode(errors="replace"), tokenizer.eos_token]
        return not matcher.is_error() and matcher.validate_tokens(tokens) == len(tokens)

    return matches


def probe(lark: str) -> Verdict:
    """Writes the start of a sentence, under far tighter limits than a reply runs with."""
    matcher = probing_matcher(_tokenizer(), lark)
    for step in range(_PROBED_BYTES):
        allowed_bytes = int.from_bytes(matcher.compute_bitmask()[:32], "little")
        if matcher.is_error():
            error = matcher.get_error()
            has_no_start = step == 0 and error.startswith("NoExtension")
            return "empty" if has_no_start or "Unsatisfiable" in error else "fails"
        if not allowed_bytes:
            break
        printable = allowed_bytes % 2**127
        matcher.consume_token((printable or allowed_bytes).bit_length() - 1)
    return "works"


def forces_endless_text(lark: str) -> bool:
    """Whether every sentence starts with the same text, far longer than the grammar itself.

    Only under its default limits does llguidance ever stop working such a text out.
    """
    import llguidance

    matcher = llguidance.LLMatcher(_tokenizer(), lark, log_level=0)
    matcher.compute_bitmask()  # this works the text out too, and without the GIL
    return len(matcher.compute_ff_bytes()) > len(lark) + LONGEST_FORCED


class _Vocabulary:
    """The bytes, and random words, which show if a pattern's states multiply."""

    bos_token_id = None
    eos_token_id = 256
    special_token_ids = (eos_token_id,)

    def __init__(self) -> None:
        draws = random.Random(0)
        letters = (string.ascii_letters + string.digits + " .,-_/").encode()
        words = [bytes(draws.choices(letters, k=20)) for _ in range(600)]
        self.tokens = [*(bytes([byte]) for byte in range(256)), b"<end>", *words]

    def __call__(self, data: bytes) -> list[int]:
        return list(data)


@cache
def _tokenizer() -> "LLTokenizer":
    import llguidance

    return llguidance.LLTokenizer(llguidance.TokenizerWrapper(_Vocabulary()), slices=[])
