"""Builds a tokenizer from the vocabulary inside a GGUF file."""

import logging
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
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

from backends.checkpoint.gguf.encoder_tokenizer import encoder_template, wordpiece, wordpiece_fields
from backends.checkpoint.gguf.pre_tokenizers import find_pre_tokenizer
from backends.checkpoint.gguf.type_numbers import CONTROL_TOKEN, USER_DEFINED_TOKEN
from backends.checkpoint.tokenizers.load import TokenizerSpec, with_true_unknowns
from backends.checkpoint.tokenizers.sentencepiece_rules import SentencePieceRules
from backends.protocol import LoadError

log = logging.getLogger(__name__)

Fields = Mapping[str, Any]

_TOKEN_ID_KEYS = {
    "bos_token": "bos_token_id",
    "eos_token": "eos_token_id",
    "unk_token": "unknown_token_id",
    "pad_token": "padding_token_id",
}
# Files of Gemma give these an ordinary type, which would let a user's text end a turn or a call.
_ALWAYS_SPECIAL = (
    *("<start_of_turn>", "<end_of_turn>", "<|turn>", "<turn|>", "<|channel>", "<channel|>"),
    *("<|tool_call>", "<tool_call|>", "<|tool_response>", "<tool_response|>", '<|"|>'),
)


def gguf_tokenizer(metadata: Fields) -> TokenizerSpec:
    check_tokenizer(metadata)
    fields = _fields(metadata)
    tokenizer = _BUILDERS[fields["model"]](fields)
    if fields.get("normalizer.nfc"):
        steps = filter(None, [normalizers.NFC(), tokenizer.normalizer])
        tokenizer.normalizer = normalizers.Sequence(list(steps))
    named_tokens = _named_tokens(fields)
    tokenizer.add_tokens(_added_tokens(fields))
    tokenizer.post_processor = _post_processor(fields, named_tokens)
    return TokenizerSpec(tokenizer, named_tokens, metadata.get("tokenizer.chat_template"))


def check_tokenizer(metadata: Fields) -> None:
    fields = _fields(metadata)
    if (model := fields.get("model")) not in _BUILDERS:
        raise LoadError(f"its tokenizer, {model}, is unknown; give --tokenizer-file")
    if model == "gpt2" and find_pre_tokenizer(fields) is None:
        raise LoadError(f"its pre-tokenizer, {fields['pre']}, is unknown; give --tokenizer-file")


def with_gguf_settings(given: TokenizerSpec, metadata: Fields) -> TokenizerSpec:
    """A tokenizer from another file splits the text. The GGUF file still says the rest."""
    template = metadata.get("tokenizer.chat_template") or given.chat_template
    fields = _fields(metadata)
    if "tokens" not in fields:
        return TokenizerSpec(given.tokenizer, given.named_tokens, template)

    tokenizer = given.tokenizer
    ids = _token_ids(fields)
    known = {token.content: token for token in tokenizer.get_added_tokens_decoder().values()}
    for token in _added_tokens(fields):
        if token.content in known:
            known[token.content].special |= token.special
            token = known[token.content]
        id_ = tokenizer.token_to_id(token.content)
        if id_ is None:  # a SentencePiece model lacks the tokens that were added after it
            id_ = tokenizer.get_vocab_size()
        if id_ == ids[token.content]:
            tokenizer.add_tokens([token])

    stated = _named_tokens(fields)
    agreed = {
        name: text for name, text in stated.items() if tokenizer.token_to_id(text) == ids[text]
    }
    # An unknown pre-tokenizer implies nothing about the BOS, so the given tokenizer's stands.
    keeps_own = "add_bos_token" not in fields and tokenizer.encode("").ids
    if agreed == stated and not keeps_own:
        tokenizer.post_processor = _post_processor(fields, stated)
    return TokenizerSpec(tokenizer, {**given.named_tokens, **agreed}, template)


def _fields(metadata: Fields) -> Fields:
    fields = {key.removeprefix("tokenizer.ggml."): value for key, value in metadata.items()}
    return wordpiece_fields(fields) if fields.get("model") == "bert" else fields


def _named_tokens(fields: Fields) -> dict[str, str]:
    tokens = fields["tokens"]
    return {
        name: tokens[fields[key]]
        for name, key in _TOKEN_ID_KEYS.items()
        if key in fields and fields[key] < len(tokens)
    }


def _special_tokens(fields: Fields) -> set[str]:
    control = {text for text, kind in _typed_tokens(fields) if kind == CONTROL_TOKEN}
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
        if special or (kind == USER_DEFINED_TOKEN and adds_user_defined):
            rstrip = strips_right and text not in ("<unk>", "<s>", "<|endoftext|>")
            added.append(AddedToken(text, special=special, normalized=False, rstrip=rstrip))
    return added


def _adds_bos(fields: Fields) -> bool:
    if fields["model"] == "gemma4":  # it needs one, though early files say otherwise
        return True
    by_default = fields["model"] == "llama"
    if fields["model"] == "gpt2" and (pre_tokenizer := find_pre_tokenizer(fields)):
        by_default = pre_tokenizer.add_bos
    return bool(fields.get("add_bos_token", by_default))


def _post_processor(
    fields: Fields, named_tokens: Mapping[str, str]
) -> processors.TemplateProcessing:
    if fields["general.architecture"] == "bert":
        return encoder_template(fields)
    template = ["$A"]
    if _adds_bos(fields) and "bos_token" in named_tokens:
        template.insert(0, "bos_token")
    if fields.get("add_eos_token", fields["model"] == "t5"):
        template.append("eos_token")
    special_tokens = [
        {"id": name, "ids": [fields[_TOKEN_ID_KEYS[name]]], "tokens": [named_tokens[name]]}
        for name in template
        if name in named_tokens
    ]
    return processors.TemplateProcessing(template, special_tokens=special_tokens)


def _byte_level_bpe(fields: Fields) -> Tokenizer:
    pre = find_pre_tokenizer(fields)
    assert pre
    if fields.get("pre", "default") == "default":
        log.warning(
            "The GGUF file names no pre-tokenizer, so text is split as for GPT-2. "
            "If that is not this model's way, give --tokenizer-file"
        )
    model = models.BPE(_token_ids(fields), _listed_merges(fields), ignore_merges=pre.ignore_merges)
    tokenizer = Tokenizer(model)
    if pre.nfc:
        tokenizer.normalizer = normalizers.NFC()
    splits = [pre_tokenizers.Split(Regex(pattern), "isolated") for pattern in pre.patterns]
    to_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([*splits, to_bytes])
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def _sentencepiece_bpe(fields: Fields) -> Tokenizer:
    ids = _token_ids(fields)
    rules = _sentencepiece_rules(fields, add_space_prefix=True)
    return _bpe_with_space_marks(ids, _merges_by_score(fields, ids), rules)


def _gemma4_bpe(fields: Fields) -> Tokenizer:
    rules = _sentencepiece_rules(fields, add_space_prefix=False)
    return _bpe_with_space_marks(_token_ids(fields), _listed_merges(fields), rules)


def _bpe_with_space_marks(
    ids: dict[str, int], merges: list[tuple[str, str]], rules: SentencePieceRules
) -> Tokenizer:
    tokenizer = Tokenizer(models.BPE(ids, merges, byte_fallback=True))
    rules.apply_to(tokenizer)
    tokenizer.decoder = decoders.Sequence(
        [
            decoders.Replace("▁", " "),
            decoders.ByteFallback(),
            decoders.Fuse(),
            decoders.Strip(" ", left=int(rules.add_space_prefix)),
        ]
    )
    return tokenizer


def _sentencepiece_rules(fields: Fields, *, add_space_prefix: bool) -> SentencePieceRules:
    """The argument is the default, for a file that does not say."""
    character_map = fields.get("precompiled_charsmap")
    return SentencePieceRules(
        character_map=b"" if character_map is None else character_map.tobytes(),
        add_space_prefix=fields.get("add_space_prefix", add_space_prefix),
        remove_extra_spaces=fields.get("remove_extra_whitespaces", False),
    )


def _listed_merges(fields: Fields) -> list[tuple[str, str]]:
    specials = _special_tokens(fields)  # plain text must not merge into one of these
    pairs = (merge.split(" ") for merge in fields["merges"])
    return [(left, right) for left, right in pairs if left + right not in specials]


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
    _sentencepiece_rules(fields, add_space_prefix=True).apply_to(tokenizer)
    tokenizer.decoder = decoders.Metaspace()
    return with_true_unknowns(tokenizer)


def _token_ids(fields: Fields) -> dict[str, int]:
    return {token: index for index, token in enumerate(fields["tokens"])}


def _typed_tokens(fields: Fields) -> Iterator[tuple[str, int]]:
    return zip(fields["tokens"], fields["token_type"].tolist(), strict=True)


_BUILDERS: Mapping[str, Callable[[Fields], Tokenizer]] = {
    "gpt2": _byte_level_bpe,
    "llama": _sentencepiece_bpe,
    "gemma4": _gemma4_bpe,
    "t5": _unigram,
    "bert": wordpiece,
}
