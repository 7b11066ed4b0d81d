"""Builds a tokenizer from the vocabulary inside a GGUF file."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from gguf import TokenType
from tokenizers import (
    AddedToken,
    Regex,
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
)

from backends.checkpoint.tokenizers.load import TokenizerSpec, with_true_unknowns
from backends.protocol import LoadError

Fields = Mapping[str, Any]

_CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_WORD_START = r"[^\r\n\p{L}\p{N}]?"
_UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
_LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_PUNCTUATION = r" ?[^\s\p{L}\p{N}]+"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
_ONE_DIGIT = r"\p{N}"
_THREE_DIGITS = r"\p{N}{1,3}"


def _word_pattern(digits: str) -> str:
    return rf"{_CONTRACTION}|{_WORD_START}\p{{L}}+|{digits}|{_PUNCTUATION}[\r\n]*|{_SPACES}"


def _cased_word_pattern(digits: str, suffix: str) -> str:
    lower_case = f"{_WORD_START}{_UPPER}*{_LOWER}+{suffix}"
    upper_case = f"{_WORD_START}{_UPPER}+{_LOWER}*{suffix}"
    return rf"{lower_case}|{upper_case}|{digits}|{_PUNCTUATION}[\r\n/]*|{_SPACES}"


@dataclass(frozen=True)
class _PreTokenizer:
    pattern: str | None = None  # None is GPT-2's
    ignore_merges: bool = False  # a word that is in the vocabulary is taken whole
    nfc: bool = False
    add_bos: bool = False  # unless the file says otherwise


_GPT2 = _PreTokenizer()
_QWEN2 = _PreTokenizer(_word_pattern(_ONE_DIGIT), nfc=True)
_LLAMA3 = _PreTokenizer(_word_pattern(_THREE_DIGITS), ignore_merges=True, add_bos=True)

# A file holds only the name. Where llama.cpp and transformers differ, these follow transformers.
_PRE_TOKENIZERS = {
    "default": _GPT2,
    "gpt-2": _GPT2,
    "smollm": _GPT2,
    "refact": _GPT2,  # Granite 3
    "qwen2": _QWEN2,
    "deepseek-r1-qwen": _QWEN2,
    "llama3": _LLAMA3,
    "llama-v3": _LLAMA3,
    "llama-bpe": _LLAMA3,
    "smaug-bpe": _PreTokenizer(_word_pattern(_THREE_DIGITS), ignore_merges=True),  # SmolLM3
    "dbrx": _PreTokenizer(_word_pattern(_THREE_DIGITS)),  # Granite 4
    "gpt-4o": _PreTokenizer(_cased_word_pattern(_THREE_DIGITS, f"{_CONTRACTION}?")),
    "tekken": _PreTokenizer(_cased_word_pattern(_ONE_DIGIT, ""), ignore_merges=True, add_bos=True),
}
_TOKEN_ID_KEYS = {
    "bos_token": "bos_token_id",
    "eos_token": "eos_token_id",
    "unk_token": "unknown_token_id",
    "pad_token": "padding_token_id",
}
# Some files of Gemma give these an ordinary type, which would let a user's text end a turn.
_ALWAYS_SPECIAL = ("<start_of_turn>", "<end_of_turn>")


def gguf_tokenizer(metadata: Fields) -> TokenizerSpec:
    fields = {key.removeprefix("tokenizer.ggml."): value for key, value in metadata.items()}
    match fields.get("model"):
        case "gpt2":
            pre_tokenizer = _pre_tokenizer(fields)
            tokenizer = _byte_level_bpe(fields, pre_tokenizer)
            bos_by_default = pre_tokenizer.add_bos
        case "llama":
            tokenizer = _sentencepiece_bpe(fields)
            bos_by_default = True
        case "t5":
            tokenizer = _unigram(fields)
            bos_by_default = False
        case unknown:
            raise LoadError(f"its tokenizer, {unknown}, is unknown; give --tokenizer-file")

    named_tokens = _named_tokens(fields)
    tokenizer.add_tokens(_added_tokens(fields))
    tokenizer.post_processor = _post_processor(fields, named_tokens, bos_by_default)
    return TokenizerSpec(tokenizer, named_tokens, metadata.get("tokenizer.chat_template"))


def _named_tokens(fields: Fields) -> dict[str, str]:
    tokens = fields["tokens"]
    return {
        name: tokens[fields[key]]
        for name, key in _TOKEN_ID_KEYS.items()
        if key in fields and fields[key] < len(tokens)
    }


def _special_tokens(fields: Fields) -> set[str]:
    control = {text for text, kind in _typed_tokens(fields) if kind == TokenType.CONTROL}
    return control.union(_named_tokens(fields).values(), _ALWAYS_SPECIAL)


def _added_tokens(fields: Fields) -> list[AddedToken]:
    """The tokens that are found in a text before it is split."""
    # Phi-3's markers swallow the line break after them, and the file does not say so.
    strips_right = fields["general.architecture"] == "phi3" and (
        fields["model"] == "llama" or fields.get("pre") == "gpt-4o"
    )
    # In a Unigram model a user-defined piece wins by its score, and keeps its space mark.
    adds_user_defined = fields["model"] != "t5"
    specials = _special_tokens(fields)
    added = []
    for text, kind in _typed_tokens(fields):
        special = text in specials
        if special or (kind == TokenType.USER_DEFINED and adds_user_defined):
            rstrip = strips_right and text not in ("<unk>", "<s>", "<|endoftext|>")
            added.append(AddedToken(text, special=special, normalized=False, rstrip=rstrip))
    return added


def _post_processor(
    fields: Fields, named_tokens: Mapping[str, str], bos_by_default: bool
) -> processors.TemplateProcessing:
    template = ["$A"]
    if fields.get("add_bos_token", bos_by_default) and "bos_token" in named_tokens:
        template.insert(0, "bos_token")
    if fields.get("add_eos_token", fields["model"] == "t5"):
        template.append("eos_token")
    special_tokens = [
        {"id": name, "ids": [fields[_TOKEN_ID_KEYS[name]]], "tokens": [named_tokens[name]]}
        for name in template
        if name in named_tokens
    ]
    return processors.TemplateProcessing(template, special_tokens=special_tokens)


def _pre_tokenizer(fields: Fields) -> _PreTokenizer:
    name = fields.get("pre", "default")
    if name not in _PRE_TOKENIZERS:
        raise LoadError(f"its pre-tokenizer, {name}, is unknown; give --tokenizer-file")
    return _PRE_TOKENIZERS[name]


def _byte_level_bpe(fields: Fields, pre: _PreTokenizer) -> Tokenizer:
    merges = [tuple(merge.split(" ")) for merge in fields["merges"]]
    tokenizer = Tokenizer(models.BPE(_token_ids(fields), merges, ignore_merges=pre.ignore_merges))
    if pre.nfc:
        tokenizer.normalizer = normalizers.NFC()
    steps: list[pre_tokenizers.PreTokenizer] = []
    if pre.pattern:
        steps.append(pre_tokenizers.Split(Regex(pre.pattern), "isolated"))
    steps.append(pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=not pre.pattern))
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(steps)
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def _sentencepiece_bpe(fields: Fields) -> Tokenizer:
    ids = _token_ids(fields)
    tokenizer = Tokenizer(models.BPE(ids, _merges_by_score(fields, ids), byte_fallback=True))
    space_prefix = fields.get("add_space_prefix", True)
    scheme = "first" if space_prefix else "never"
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=scheme, split=False)
    tokenizer.decoder = decoders.Sequence(
        [
            decoders.Replace("▁", " "),
            decoders.ByteFallback(),
            decoders.Fuse(),
            decoders.Strip(" ", left=int(space_prefix)),
        ]
    )
    return tokenizer


def _merges_by_score(fields: Fields, ids: Mapping[str, int]) -> list[tuple[str, str]]:
    """SentencePiece keeps no merges: it joins the pair that makes the best-scored piece."""
    tokens = fields["tokens"]
    specials = _special_tokens(fields)
    merges = []
    for id_ in np.argsort(-fields["scores"], kind="stable").tolist():
        piece = tokens[id_]
        if piece in specials:  # plain text must not merge into a special token
            continue
        if ids[piece] != id_:  # a piece that is listed twice has its last id and score
            continue
        for cut in range(1, len(piece)):
            if piece[:cut] in ids and piece[cut:] in ids:
                merges.append((piece[:cut], piece[cut:]))
    return merges


def _unigram(fields: Fields) -> Tokenizer:
    pieces = list(zip(fields["tokens"], fields["scores"].tolist(), strict=True))
    tokenizer = Tokenizer(models.Unigram(pieces, unk_id=fields.get("unknown_token_id", 2)))
    if "precompiled_charsmap" in fields:
        tokenizer.normalizer = normalizers.Precompiled(fields["precompiled_charsmap"].tobytes())
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()]
    )
    tokenizer.decoder = decoders.Metaspace()
    return with_true_unknowns(tokenizer)


def _token_ids(fields: Fields) -> dict[str, int]:
    return {token: index for index, token in enumerate(fields["tokens"])}


def _typed_tokens(fields: Fields) -> Iterator[tuple[str, int]]:
    return zip(fields["tokens"], fields["token_type"].tolist(), strict=True)
