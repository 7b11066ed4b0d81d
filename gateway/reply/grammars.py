"""Compiles grammars for one model's vocabulary."""

import re
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from gateway.errors import RequestError
from gateway.reply.constraints import OutputFormat, Reasoning, ReplyConstraints, Tool
from gateway.reply.formats import ReplyFormat
from gateway.reply.lark_json import ROOT_POINTER
from gateway.vocabulary import Vocabulary

if TYPE_CHECKING:
    from llguidance import LLMatcher, LLTokenizer

_LONGEST_TOKEN = 32  # bytes; a longer one is spelt with shorter ones


class Grammars:
    def __init__(self, vocabulary: Vocabulary, size: int, form: ReplyFormat) -> None:
        self._vocabulary = vocabulary
        self._size = size
        self._format = form
        self._lock = threading.Lock()
        # Built on first use: it takes a second, and many users never need it.
        self._tokenizer: LLTokenizer | None = None

    def for_reply(self, constraints: ReplyConstraints, reasoning: Reasoning) -> "LLMatcher | None":
        if not (constraints.tools or constraints.output_format):
            return None
        from gateway.reply.lark import reply_grammar

        if constraints.output_format and constraints.tools:
            # The format is first compiled alone, so that an error in it names its own field.
            self.for_reply(replace(constraints, tools=(), tool_choice="auto"), "over")
        grammar = reply_grammar(self._format, constraints, reasoning)
        if constraints.output_format and not constraints.tools:
            return self._compile(grammar, constraints.output_format.param)
        with suppress(RequestError):
            return self._compile(grammar, "tools")
        whole = {tool.name for tool in constraints.allowed_tools if self._compiles_only_whole(tool)}
        return self._compile(reply_grammar(self._format, constraints, reasoning, whole), "tools")

    def for_text(self, output_format: OutputFormat | None) -> "LLMatcher | None":
        if output_format is None:
            return None
        from gateway.reply.lark import format_lark

        return self._compile(format_lark(output_format), output_format.param)

    def _compiles_only_whole(self, tool: Tool) -> bool:
        """A part of a schema may fail alone, as an optional key that nothing can satisfy does.

        If the whole fails too, the error names the tool.
        """
        from gateway.reply.lark import reply_grammar

        alone = ReplyConstraints([tool])
        with suppress(RequestError):
            self._compile(reply_grammar(self._format, alone, "over"), "tools")
            return False
        whole = reply_grammar(self._format, alone, "over", [tool.name])
        self._compile(whole, "tools", subject=f"tools: the schema of {tool.name}")
        return True

    def _compile(self, grammar: str, param: str, subject: str = "") -> "LLMatcher":
        import llguidance

        if not self._vocabulary.end_ids:
            raise RequestError("This model has no end token, so no grammar can end.", param)
        matcher = llguidance.LLMatcher(self._llguidance_tokenizer(), grammar, log_level=0)
        if not matcher.is_error():
            matcher.compute_bitmask()  # some errors show only now
        if matcher.is_error():
            first_line = matcher.get_error().strip().partition("\n")[0]
            cause = re.sub(r"^at \d+\(\d+\): ", "", first_line).replace(ROOT_POINTER, "")
            raise RequestError(f"{subject or param} cannot be enforced: {cause[:300]}", param)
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
