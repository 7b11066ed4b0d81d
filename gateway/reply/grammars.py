"""Compiles grammars for one model's vocabulary."""

import json
import re
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING

from gateway.cancellation import CheckWanted, always_wanted
from gateway.errors import RequestError
from gateway.reply.constraints import OutputFormat, Reasoning, ReplyConstraints
from gateway.reply.enforcement import Enforcement
from gateway.reply.formats import ReplyFormat
from gateway.reply.limits import (
    DEEPEST_RULES,
    NO_FORCING,
    has_long_stretch,
    is_too_deep,
    new_matcher,
)
from gateway.reply.schemas.losses import Loss, warnings_for
from gateway.reply.schemas.shapes import Shape
from gateway.vocabulary import Vocabulary

if TYPE_CHECKING:
    from llguidance import LLMatcher, LLTokenizer

_LONGEST_TOKEN = 32  # bytes; a longer one is spelt with shorter ones


@dataclass(frozen=True)
class ReplyGrammar:
    matcher: "LLMatcher | None" = None  # at its start; None if the reply is free
    arguments: Mapping[str, Shape] = field(default_factory=dict)  # by tool, for the parser
    losses: Mapping[str, Sequence[Loss]] = field(default_factory=dict)  # by the schema's owner

    @property
    def warnings(self) -> list[str]:
        return warnings_for(self.losses)


class _CompileError(Exception):
    pass


class Grammars:
    def __init__(self, vocabulary: Vocabulary, size: int, form: ReplyFormat) -> None:
        self._vocabulary = vocabulary
        self._size = size
        self._format = form
        self._lock = threading.Lock()
        # Built on first use: it takes a second, and many users never need it.
        self._tokenizer: LLTokenizer | None = None

    def for_reply(
        self,
        constraints: ReplyConstraints,
        reasoning: Reasoning,
        check_wanted: CheckWanted = always_wanted,
    ) -> ReplyGrammar:
        output_format = constraints.output_format
        if not (constraints.tools or output_format):
            return ReplyGrammar()
        from gateway.reply.lark import reply_grammars

        if output_format and output_format.kind != "json" and constraints.tools:
            self.for_text(output_format)  # alone first, so that an error names its own field
        param = output_format.param if output_format and not constraints.tools else "tools"
        shapes = Enforcement(constraints, self._format.calls.pairs, check_wanted)
        write = partial(reply_grammars, self._format, constraints, reasoning, shapes)
        return self._fitted(shapes, write, param)

    def for_text(
        self, output_format: OutputFormat | None, check_wanted: CheckWanted = always_wanted
    ) -> ReplyGrammar:
        if output_format is None:
            return ReplyGrammar()
        from gateway.reply.lark import format_lark

        shapes = Enforcement(ReplyConstraints(output_format=output_format), None, check_wanted)
        return self._fitted(
            shapes, lambda: {"text": format_lark(output_format, shapes.answer)}, output_format.param
        )

    def _fitted(
        self, shapes: Enforcement, write: Callable[[], Mapping[str, str]], param: str
    ) -> ReplyGrammar:
        """With as much of the schemas as llguidance has room for."""
        if not self._vocabulary.end_ids:
            raise RequestError("This model has no end token, so no grammar can end.", param)
        cause = ""
        for _ in shapes.attempts():
            try:
                return ReplyGrammar(self._compile(write()), shapes.arguments, shapes.losses)
            except _CompileError as fault:
                cause = str(fault)
        refusal = shapes.refusal_of_largest()
        raise refusal or RequestError(f"{param} cannot be enforced: {cause}", param)

    def _compile(self, larks: Mapping[str, str]) -> "LLMatcher":
        if any(map(is_too_deep, larks.values())):
            raise _CompileError(f"its rules lie more than {DEEPEST_RULES} deep in one another")
        options = NO_FORCING if any(map(has_long_stretch, larks.values())) else ""
        grammars = [{"name": name, "lark_grammar": lark + options} for name, lark in larks.items()]
        matcher = new_matcher(self._llguidance_tokenizer(), json.dumps({"grammars": grammars}))
        if not matcher.is_error():
            matcher.compute_bitmask()  # some errors show only now
        if matcher.is_error():
            first_line = matcher.get_error().strip().partition("\n")[0]
            raise _CompileError(re.sub(r"^at \d+\(\d+\): ", "", first_line)[:300])
        return matcher

    def _llguidance_tokenizer(self) -> "LLTokenizer":
        import llguidance

        with self._lock:
            if self._tokenizer is None:
                tags = self._format.tags(with_calls=True)
                adapter = _TokenizerAdapter(self._vocabulary, self._size, tags)
                self._tokenizer = llguidance.LLTokenizer(
                    llguidance.TokenizerWrapper(adapter), eos_token=sorted(self._vocabulary.end_ids)
                )
            return self._tokenizer


class _TokenizerAdapter:
    """The vocabulary as llguidance takes it. The format's tags count as text, like any other."""

    bos_token_id = None

    def __init__(self, vocabulary: Vocabulary, size: int, tags: str) -> None:
        self._vocabulary = vocabulary
        self.eos_token_id = min(vocabulary.end_ids)
        self.tokens = [vocabulary.piece(token) for token in range(size)]
        specials = set(vocabulary.special_ids.values()) - vocabulary.specials_in(tags)
        self.special_token_ids = [token for token in specials | vocabulary.end_ids if token < size]
        self._specials = set(self.special_token_ids)
        self._id_of = {
            piece: token for token, piece in enumerate(self.tokens) if token not in self._specials
        }

    def __call__(self, data: bytes) -> Sequence[int]:
        """The model's own tokens for the bytes, if they spell exactly those bytes."""
        ids = self._vocabulary.encode(data.decode(errors="ignore"))
        is_text = all(token < len(self.tokens) and token not in self._specials for token in ids)
        if is_text and b"".join(self.tokens[token] for token in ids) == data:
            return ids
        return self._longest_matches(data)

    def _longest_matches(self, data: bytes) -> list[int]:
        ids = []
        start = 0
        while start < len(data):
            ends = range(min(len(data), start + _LONGEST_TOKEN), start, -1)
            end = next((end for end in ends if data[start:end] in self._id_of), None)
            if end is None:
                break
            ids.append(self._id_of[data[start:end]])
            start = end
        return ids
