"""Compiles grammars for one model's vocabulary."""

import re
import threading
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from gateway.errors import RequestError
from gateway.reply.expectation import Expectation, Reasoning, Shape
from gateway.reply.formats import ReplyFormat
from gateway.vocabulary import Vocabulary

if TYPE_CHECKING:
    from llguidance import LLMatcher


class Grammars:
    def __init__(self, vocabulary: Vocabulary, size: int, form: ReplyFormat) -> None:
        self._vocabulary, self._size, self._form = vocabulary, size, form
        self._lock = threading.Lock()
        self._tokenizer: Any = None  # it takes a second to build, and many users never need it

    def for_reply(self, expected: Expectation, reasoning: Reasoning) -> "LLMatcher | None":
        if not (expected.tools or expected.shape):
            return None
        from gateway.reply.lark import reply_grammar

        if expected.shape and expected.tools:  # alone first, so that an error names its field
            self.for_reply(replace(expected, tools=(), calling="auto"), "over")
        param = expected.shape.param if expected.shape and not expected.tools else "tools"
        return self._compile(reply_grammar(self._form, expected, reasoning), param)

    def for_text(self, shape: Shape | None) -> "LLMatcher | None":
        if shape is None:
            return None
        from gateway.reply.lark import shape_lark

        return self._compile(shape_lark(shape), shape.param)

    def _compile(self, grammar: str, param: str) -> "LLMatcher":
        import llguidance

        if not self._vocabulary.end_ids:
            raise RequestError("This model has no end token, so no grammar can end.", param)
        with self._lock:
            if self._tokenizer is None:
                pieces = _Pieces(self._vocabulary, self._size, self._form.marks(with_calls=True))
                self._tokenizer = llguidance.LLTokenizer(
                    llguidance.TokenizerWrapper(pieces), eos_token=sorted(self._vocabulary.end_ids)
                )
        matcher = llguidance.LLMatcher(self._tokenizer, grammar, log_level=0)
        if not matcher.is_error():
            matcher.compute_bitmask()  # some faults show only now
        if matcher.is_error():
            cause = re.sub(r"^at \d+\(\d+\): ", "", matcher.get_error().strip().partition("\n")[0])
            raise RequestError(f"{param} cannot be enforced: {cause[:300]}", param)
        return matcher


class _Pieces:
    """The vocabulary as llguidance takes it. The format's marks count as text, like any other."""

    bos_token_id = None

    def __init__(self, vocabulary: Vocabulary, size: int, marks: str) -> None:
        self._vocabulary = vocabulary
        self.eos_token_id = min(vocabulary.end_ids)
        self.tokens = [vocabulary.piece(token) for token in range(size)]
        specials = set(vocabulary.special_ids.values()) - vocabulary.specials_in(marks)
        self.special_token_ids = [t for t in specials | vocabulary.end_ids if t < size]
        self._hidden = set(self.special_token_ids)
        self._ids = {p: token for token, p in enumerate(self.tokens) if token not in self._hidden}

    def __call__(self, data: bytes) -> Sequence[int]:
        """The model's own way to spell the bytes, if it spells exactly them; else the longest."""
        ids = self._vocabulary.encode(data.decode(errors="ignore"))
        is_text = all(token < len(self.tokens) and token not in self._hidden for token in ids)
        if is_text and b"".join(self.tokens[token] for token in ids) == data:
            return ids
        ids, start = [], 0
        while start < len(data):
            ends = range(min(len(data), start + 32), start, -1)
            end = next((end for end in ends if data[start:end] in self._ids), None)
            if end is None:
                break
            ids.append(self._ids[data[start:end]])
            start = end
        return ids
