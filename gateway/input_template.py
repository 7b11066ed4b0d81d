"""The special tokens that a tokenizer puts around a text or a pair, and each token's type."""

from collections.abc import Sequence
from dataclasses import dataclass

from tokenizers import Tokenizer


@dataclass(frozen=True)
class _Slot:
    type_id: int
    token: int | None  # None where a text goes


class InputTemplate:
    """Such as `[CLS] A [SEP] B [SEP]`. It is read off a sample, so any post-processor will do."""

    def __init__(self, tokenizer: Tokenizer, *, pair: bool) -> None:
        sample = tokenizer.encode("a", "a" if pair else None)
        text_length = len(tokenizer.encode("a", add_special_tokens=False))
        self._slots: list[_Slot] = []
        position = 0
        while position < len(sample):
            type_id = sample.type_ids[position]
            if sample.special_tokens_mask[position]:
                self._slots.append(_Slot(type_id, sample.ids[position]))
                position += 1
            else:
                self._slots.append(_Slot(type_id, None))
                position += text_length
        self.added_tokens = sum(slot.token is not None for slot in self._slots)

    def wrap(self, *texts: Sequence[int]) -> tuple[list[int], list[int]]:
        """Returns the ids, and their type ids."""
        ids: list[int] = []
        type_ids: list[int] = []
        remaining = iter(texts)
        for slot in self._slots:
            tokens = next(remaining) if slot.token is None else [slot.token]
            ids += tokens
            type_ids += [slot.type_id] * len(tokens)
        return ids, type_ids
