"""Checks finished texts against a grammar, so that a check and the enforcement cannot differ."""

from collections.abc import Iterable


def matching(lark: str, texts: Iterable[str]) -> set[str]:
    """The texts that are sentences of the grammar. None is, if it does not compile."""
    import llguidance

    tokenizer = llguidance.LLTokenizer("byte")
    matcher = llguidance.LLMatcher(tokenizer, lark, log_level=0)

    def matches(text: str) -> bool:
        tokens = [*text.encode(errors="replace"), tokenizer.eos_token]
        return not matcher.is_error() and matcher.validate_tokens(tokens) == len(tokens)

    return set(filter(matches, texts))
