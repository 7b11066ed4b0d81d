"""Texts, or a query with documents, as an embedder's inputs, the way sentence-transformers has it.

An input that is too long is refused by its index, unless the request gives a `Truncation`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from tokenizers.normalizers import Lowercase

from backends.protocol import EmbedderInput
from gateway.cancellation import CheckWanted, always_wanted
from gateway.catalog.model import EmbeddingModel
from gateway.errors import ContextOverflowError, RequestError, TextTooLongError
from gateway.input_template import InputTemplate
from gateway.requests.embedding import EmbeddingBatch
from gateway.requests.prompt_checks import QUICK_TO_TOKENIZE, TOKENS_ADDED_BY_A_CUT, longest_prompt

Side = Literal["start", "end"]


@dataclass(frozen=True)
class Truncation:
    side: Side = "end"  # which is cut off
    max_tokens: int | None = None  # if fewer than the model's context


def tokenize_texts(
    model: EmbeddingModel,
    texts: Sequence[str],
    prompt: str,
    truncation: Truncation | None,
    check_wanted: CheckWanted = always_wanted,
) -> EmbeddingBatch:
    template = model.vocabulary.input_template(pair=False)
    encoder = _TextEncoder(model, prompt, truncation, "input")
    room = _room(model, template, truncation, least=len(encoder.prompt_ids) + 1)
    prompt_length = _prompt_length(model, template, encoder.prompt_ids)
    inputs = []
    truncated = []
    for index, text_ids in enumerate(encoder.encode(texts)):
        check_wanted()
        ids, _ = template.wrap(encoder.cut(text_ids, room))
        if not ids:
            raise RequestError(f"input[{index}] has no text to embed.", "input")
        if len(text_ids) > room:
            if not truncation:
                count = len(text_ids) + template.added_tokens
                raise _overflow(model, "input", f"input[{index}]", count, texts[index])
            truncated.append(index)
        inputs.append(EmbedderInput(ids, prompt_length=prompt_length))
    return EmbeddingBatch(inputs, truncated)


def tokenize_pairs(
    model: EmbeddingModel,
    query: str,
    documents: Sequence[str],
    truncation: Truncation | None,
    max_document_tokens: int | None,
    check_wanted: CheckWanted = always_wanted,
) -> EmbeddingBatch:
    template = model.vocabulary.input_template(pair=True)
    query_encoder = _TextEncoder(model, model.config.default_prompt, truncation, "query")
    document_encoder = _TextEncoder(model, "", truncation, "documents")
    room = _room(model, template, truncation, least=2 * (len(query_encoder.prompt_ids) + 1))
    (query_ids,) = query_encoder.encode([query])
    if len(query_ids) > room and not truncation:
        raise _overflow(model, "query", "query", len(query_ids) + template.added_tokens, query)
    inputs = []
    truncated = []
    for index, document_ids in enumerate(document_encoder.encode(documents)):
        check_wanted()
        lengths = len(query_ids), min(len(document_ids), max_document_tokens or len(document_ids))
        if sum(lengths) > room and not truncation:
            count = sum(lengths) + template.added_tokens
            place = f"documents[{index}], with the query,"
            raise _overflow(model, "documents", place, count, documents[index])
        query_length, document_length = _longest_first(*lengths, room)
        if query_length + document_length < len(query_ids) + len(document_ids):
            truncated.append(index)
        ids, type_ids = template.wrap(
            query_encoder.cut(query_ids, query_length),
            document_encoder.cut(document_ids, document_length),
        )
        inputs.append(EmbedderInput(ids, type_ids))
    return EmbeddingBatch(inputs, truncated)


class _TextEncoder:
    """Encodes a prompt and a user's text together. Only the prompt can hold special tokens."""

    def __init__(
        self, model: EmbeddingModel, prompt: str, truncation: Truncation | None, param: str
    ) -> None:
        self._model = model
        self._param = param
        self._prompt = self._cased(prompt)
        self._cuts_start = truncation is not None and truncation.side == "start"
        self.prompt_ids = model.vocabulary.encode(self._prompt)

    def encode(self, texts: Sequence[str]) -> Iterator[list[int]]:
        """All of each text, or enough of a huge one to overfill the context."""
        for group in _groups(texts):
            if len(group[0]) > QUICK_TO_TOKENIZE:
                yield self._encode_part(group[0])
            else:
                yield from self._encode_whole(group)

    def cut(self, ids: list[int], length: int) -> list[int]:
        if self._cuts_start and len(ids) > length:
            kept = length - len(self.prompt_ids)
            return self.prompt_ids + ids[len(ids) - kept :]
        return ids[:length]

    def _encode_whole(self, texts: Sequence[str]) -> list[list[int]]:
        vocabulary = self._model.vocabulary
        escaped = [vocabulary.escape_special_tokens(self._cased(text)) for text in texts]
        return vocabulary.encode_batch([self._prompt + text for text in escaped])

    def _encode_part(self, text: str) -> list[int]:
        size = QUICK_TO_TOKENIZE
        while True:
            part = text[-size:] if self._cuts_start else text[:size]
            (ids,) = self._encode_whole([part])
            if size >= len(text) or len(ids) > self._model.context + TOKENS_ADDED_BY_A_CUT:
                return ids
            if size >= (limit := longest_prompt(self._model)):
                raise TextTooLongError(self._param, limit)
            size = min(2 * size, limit)

    def _cased(self, text: str) -> str:
        if not self._model.config.lower_case:
            return text
        return str(Lowercase().normalize_str(text))  # str.lower differs at a final sigma


def _groups(texts: Sequence[str]) -> Iterator[list[str]]:
    """Batches of a bounded size, since tokenizing takes a hundred times a text's memory."""
    group: list[str] = []
    size = 0
    for text in texts:
        if group and size + len(text) > QUICK_TO_TOKENIZE:
            yield group
            group = []
            size = 0
        group.append(text)
        size += len(text)
    if group:
        yield group


def _room(
    model: EmbeddingModel, template: InputTemplate, truncation: Truncation | None, least: int
) -> int:
    """The tokens that are left for the prompt and the texts."""
    limit = model.context
    if truncation and truncation.max_tokens:
        limit = min(limit, truncation.max_tokens)
    if limit < template.added_tokens + least:
        raise RequestError(
            f"A limit of {limit} tokens leaves no room for text beside this model's prompt and "
            f"special tokens. It must be {template.added_tokens + least} or more."
        )
    return limit - template.added_tokens


def _prompt_length(model: EmbeddingModel, template: InputTemplate, prompt_ids: list[int]) -> int:
    """A leading [CLS] counts as the prompt's, and a closing [SEP] does not."""
    if not prompt_ids:
        return 0
    ids, _ = template.wrap(prompt_ids)
    return len(ids) - model.vocabulary.is_special(ids[-1])


def _longest_first(first: int, second: int, room: int) -> tuple[int, int]:
    """The lengths that are left when the longer text gives way until the two fit."""
    shorter = min(first, second, room // 2)
    longer = min(max(first, second), room - shorter)
    if first > second:
        return longer, shorter
    return shorter, longer


def _overflow(
    model: EmbeddingModel, param: str, place: str, count: int, text: str
) -> ContextOverflowError:
    or_more = " or more" if len(text) > QUICK_TO_TOKENIZE else ""
    other_remedy = ", or give max_tokens_per_doc" if param == "documents" else ""
    return ContextOverflowError(
        f"{place} has {count} tokens{or_more}, and this model takes {model.context}. "
        f"Shorten it, or set truncate to true{other_remedy}.",
        param,
        tokens=count,
        limit=model.context,
    )
