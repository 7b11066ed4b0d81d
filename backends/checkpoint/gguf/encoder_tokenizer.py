"""What BERT's and RoBERTa's tokenizers add to a GGUF file's: WordPiece, and the form of a pair."""

from collections.abc import Mapping
from typing import Any

from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

from backends.checkpoint.gguf.type_numbers import CONTROL_TOKEN

Fields = Mapping[str, Any]

WORD_START = "▁"


def wordpiece_fields(fields: Fields) -> Fields:
    """The converter marks the pieces that start a word, where WordPiece marks the others."""
    ids = {  # older files leave out those that are as in BERT's own vocabulary
        "bos_token_id": fields.get("cls_token_id", fields.get("bos_token_id", 101)),
        "eos_token_id": fields.get("seperator_token_id", 102),  # so it is spelt there
        "unknown_token_id": fields.get("unknown_token_id", 100),
    }
    special = {*ids.values(), fields.get("padding_token_id"), fields.get("mask_token_id")}
    tokens = []
    for index, (text, kind) in enumerate(zip(fields["tokens"], fields["token_type"], strict=True)):
        if text.startswith(WORD_START) and text != WORD_START:
            tokens.append(text.removeprefix(WORD_START))
        elif kind == CONTROL_TOKEN or index in special:
            tokens.append(text)
        else:
            tokens.append(f"##{text}")
    return {**fields, **ids, "tokens": tokens}


def wordpiece(fields: Fields) -> Tokenizer:
    tokens = fields["tokens"]
    ids = {token: index for index, token in enumerate(tokens)}
    tokenizer = Tokenizer(models.WordPiece(ids, unk_token=tokens[fields["unknown_token_id"]]))
    # Older files do not say. Only a cased vocabulary has words in capitals.
    is_uncased = not any(token.isascii() and token.isalpha() and token.istitle() for token in ids)
    tokenizer.normalizer = normalizers.BertNormalizer(
        lowercase=fields.get("normalizer.lowercase", is_uncased),
        strip_accents=fields.get("normalizer.strip_accents"),
    )
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.decoder = decoders.WordPiece()
    return tokenizer


def encoder_template(fields: Fields) -> processors.TemplateProcessing:
    """BERT gives the second text of a pair its own type. RoBERTa doubles the separator instead."""
    ids = {"start": fields.get("bos_token_id", 0), "end": fields.get("eos_token_id", 2)}
    special_tokens = [
        {"id": name, "ids": [id_], "tokens": [fields["tokens"][id_]]} for name, id_ in ids.items()
    ]
    second = "$B:1 end:1" if fields["model"] == "bert" else "end $B end"
    return processors.TemplateProcessing(
        single="start $A end", pair=f"start $A end {second}", special_tokens=special_tokens
    )
