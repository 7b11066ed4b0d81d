"""A model's tokens: text to ids, and ids to the bytes that they stand for."""

import copy
import re
import secrets
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property

from tokenizers import AddedToken, Encoding, Tokenizer, models, normalizers, pre_tokenizers

from gateway.input_template import InputTemplate
from gateway.reserved_texts import ReservedTexts

_BYTE_TOKEN = re.compile(r"<0x([0-9A-Fa-f]{2})>")
_SPACE_MARK = "▁"  # how SentencePiece writes a space
LONG_TEXT = 500
_REPLACEMENT = "\N{REPLACEMENT CHARACTER}"


class Vocabulary:
    def __init__(
        self, tokenizer: Tokenizer, named_tokens: Mapping[str, str], end_ids: Collection[int]
    ) -> None:
        self.named_tokens = named_tokens
        self.end_ids = frozenset(end_ids)
        self._tokenizer = tokenizer
        self._unigram = isinstance(tokenizer.model, models.Unigram)
        self._byte_of = _byte_level_alphabet()

        added = tokenizer.get_added_tokens_decoder()
        self.special_ids = {token.content: id_ for id_, token in added.items() if token.special}
        self._specials = frozenset(self.special_ids.values())
        # Gemma's runs of spaces are added tokens written in space marks, so they need decoding.
        self._literal_texts: dict[int, str] = {
            id_: token.content for id_, token in added.items() if token.content.strip(_SPACE_MARK)
        }
        self.added_ids = {text: id_ for id_, text in self._literal_texts.items() if text.strip()}
        self.unknown_id: int | None = None
        if self._unigram:
            self.unknown_id = self.find(named_tokens.get("unk_token", ""))
        add_special_tokens = tokenizer.encode("a")
        self.closing_ids = (
            add_special_tokens.ids[-1:] if add_special_tokens.special_tokens_mask[-1] else []
        )

        self._reserved = ReservedTexts(self.special_ids, with_language_tags=self._unigram)
        # Unicode keeps these code points for internal use; no user can guess the sequence.
        self._guard = "".join(chr(0xFDD0 + secrets.randbelow(32)) for _ in range(16))

        # Decoders strip a text's leading space, so `piece` decodes a token after this one.
        self._anchor = self.encode("a")[-1:]
        self._anchor_text = tokenizer.decode(self._anchor, skip_special_tokens=False)

    def with_end_ids(self, end_ids: Collection[int]) -> "Vocabulary":
        vocabulary = copy.copy(self)
        vocabulary.end_ids = frozenset(end_ids)
        return vocabulary

    def with_reserved(self, texts: Collection[str]) -> "Vocabulary":
        """A copy that escapes these texts as it does special tokens."""
        vocabulary = copy.copy(self)
        texts = [*self._reserved.texts, *texts]
        vocabulary._reserved = ReservedTexts(texts, with_language_tags=self._unigram)
        vars(vocabulary).pop("_guarded", None)
        return vocabulary

    def encode(self, text: str, *, add_special_tokens: bool = False) -> list[int]:
        """Special-token text becomes special tokens, unless it has been escaped.

        `add_special_tokens` adds what the model expects around a text, such as a BOS, if it is
        not there.
        """
        encoding = self._encoding(text, add_special_tokens=add_special_tokens)
        ids: list[int] = encoding.ids
        return ids[_without_doubles(ids, encoding)] if add_special_tokens else ids

    def encode_with_offsets(
        self, text: str, *, add_special_tokens: bool
    ) -> tuple[list[int], list[int]]:
        encoding = self._encoding(text, add_special_tokens=add_special_tokens)
        ids = encoding.ids
        offsets = [start for start, _ in encoding.offsets]
        kept = _without_doubles(ids, encoding) if add_special_tokens else slice(None)
        return ids[kept], offsets[kept]

    def encode_batch(self, texts: list[str]) -> list[list[int]]:
        """As `encode` of each, on several threads and without the GIL."""
        is_guarded = any(self._guard in text for text in texts)
        tokenizer = self._guarded if is_guarded else self._tokenizer
        return [each.ids for each in tokenizer.encode_batch_fast(texts, add_special_tokens=False)]

    def input_template(self, *, pair: bool) -> InputTemplate:
        return InputTemplate(self._tokenizer, pair=pair)

    def escape_special_tokens(self, text: str) -> str:
        """Marks text, so that no part of it will be encoded as a special token."""
        normalizer = self._tokenizer.normalizer
        if self._unigram and normalizer:
            # Its pieces are matched after normalising, which can make "</s>" of other text.
            normalised = normalizer.normalize_str(text)
            if self._reserved.occur_in(normalised):
                text = normalised
        return self._reserved.broken_up(text, self._guard)

    def unescape_guards(self, text: str) -> str:
        """Repairs protected text that was printed with escapes, as Python prints a dict."""
        escaped_guard = self._guard.encode("unicode_escape").decode()
        return text.replace(escaped_guard, self._guard)

    def encode_plain(self, text: str) -> list[int]:
        return self.encode(self.escape_special_tokens(text))

    def unknown_characters(self, text: str) -> str:
        """The characters of a text that can only be encoded as the unknown token."""
        if self.unknown_id is None or self.unknown_id not in self.encode_plain(text):
            return ""
        return "".join(c for c in dict.fromkeys(text) if self.unknown_id in self.encode(c))

    def tokens(self) -> dict[str, int]:
        return dict(self._tokenizer.get_vocab())

    def decode(self, ids: Sequence[int]) -> str:
        if len(ids) < LONG_TEXT:
            return str(self._tokenizer.decode(list(ids), skip_special_tokens=False))
        return str(self._tokenizer.decode_batch([list(ids)], skip_special_tokens=False)[0])

    def find(self, token: str) -> int | None:
        found: int | None = self._tokenizer.token_to_id(token)
        return found

    def specials_in(self, text: str) -> set[int]:
        return {token for name, token in self.special_ids.items() if name in text}

    def is_special(self, token: int) -> bool:
        return token in self._specials

    def piece(self, token: int, *, first: bool = False) -> bytes:
        """What a token adds to a text. As the `first`, it may lose a leading space."""
        if token in self._literal_texts:
            return self._literal_texts[token].encode()
        if first:
            text = self.decode([token])
        else:
            text = self.decode([*self._anchor, token]).removeprefix(self._anchor_text)
        if _REPLACEMENT in text and (raw := self._raw_bytes(token)):
            return raw
        return text.encode()

    def _encoding(self, text: str, *, add_special_tokens: bool) -> Encoding:
        tokenizer = self._guarded if self._guard in text else self._tokenizer
        if len(text) < LONG_TEXT:
            return tokenizer.encode(text, add_special_tokens=add_special_tokens)
        # The batch form costs more to start, but lets other threads run meanwhile.
        return tokenizer.encode_batch([text], add_special_tokens=add_special_tokens)[0]

    def _raw_bytes(self, token: int) -> bytes | None:
        """The bytes of a token that holds only part of a character."""
        name = self._tokenizer.id_to_token(token) or ""
        if fallback := _BYTE_TOKEN.fullmatch(name):
            return bytes.fromhex(fallback[1])
        if all(letter in self._byte_of for letter in name):
            return bytes(self._byte_of[letter] for letter in name)
        return None

    @cached_property
    def _guarded(self) -> Tokenizer:
        """One that looks for special tokens first, and only then removes the guards.

        It shares the model, since to copy a large one would hold the GIL for seconds.
        """
        original = self._tokenizer
        guarded = Tokenizer(original.model)
        guarded.normalizer = original.normalizer
        guarded.pre_tokenizer = original.pre_tokenizer
        guarded.post_processor = original.post_processor
        if self._unigram:  # its special tokens are pieces too, so the text must stay cut there
            cut = pre_tokenizers.Split(self._guard, behavior="removed")
            steps = [step for step in (original.pre_tokenizer, cut) if step is not None]
            guarded.pre_tokenizer = pre_tokenizers.Sequence(steps)
        else:
            unguard = normalizers.Replace(self._guard, "")
            changes = [each for each in (unguard, original.normalizer) if each is not None]
            guarded.normalizer = normalizers.Sequence(changes)
        added = sorted(original.get_added_tokens_decoder().items())
        guarded.add_tokens([self._unnormalised_if_reserved(token) for _, token in added])
        return guarded

    def _unnormalised_if_reserved(self, token: AddedToken) -> AddedToken:
        return AddedToken(
            token.content,
            single_word=token.single_word,
            lstrip=token.lstrip,
            rstrip=token.rstrip,
            normalized=token.normalized and token.content not in self._reserved.texts,
            special=token.special,
        )


def _without_doubles(ids: Sequence[int], encoding: Encoding) -> slice:
    """An EOS or BOS that the text had already is not added a second time."""
    is_added = encoding.special_tokens_mask
    start = 0
    end = len(ids)
    if end > 1 and is_added[-1] and not is_added[-2] and ids[-1] == ids[-2]:
        end -= 1
    if end > 1 and is_added[0] and not is_added[1] and ids[0] == ids[1]:
        start = 1
    return slice(start, end)


def _byte_level_alphabet() -> dict[str, int]:
    """Byte-level BPE writes printable bytes as themselves, and the others as U+0100 onwards."""
    printable = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
    others = sorted(set(range(256)) - set(printable))
    alphabet = {chr(byte): byte for byte in printable}
    alphabet.update({chr(256 + index): byte for index, byte in enumerate(others)})
    return alphabet
