"""Run as a process: `export OUTPUT FOLDER MODEL_TYPE` writes the tokenizer as JSON.

transformers rebuilds a tokenizer from its class's idea of the family, which may split text in
another way than the model was trained with. So the model's own file says how text is split, and
transformers only what the settings add: named tokens, added tokens, and those around a text.
FOLDER holds copies, which may be rewritten.
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sentencepiece.sentencepiece_model_pb2 import ModelProto
from tokenizers import AddedToken, Tokenizer, decoders, models, processors

from backends.checkpoint.tokenizers import tekken
from backends.checkpoint.tokenizers.sentencepiece_rules import SentencePieceRules

_TOKEN_SETTINGS = ("tokenizer_config.json", "special_tokens_map.json", "added_tokens.json")


def export(folder: Path, model_type: str) -> dict[str, object]:
    from transformers import CONFIG_MAPPING, AutoTokenizer, PreTrainedConfig, TokenizersBackend

    settings = _optional_json(folder / "tokenizer_config.json")
    defaults = _stage_tekken(folder) if (folder / "tekken.json").exists() else {}
    unstated = {name: text for name, text in defaults.items() if not settings.get(name)}
    config = CONFIG_MAPPING[model_type]() if model_type in CONFIG_MAPPING else PreTrainedConfig()
    loaded = AutoTokenizer.from_pretrained(
        folder, config=config, trust_remote_code=False, **unstated
    )

    add_bos = settings.get("add_bos_token")
    if (folder / "tokenizer.json").exists():
        tokenizer = _own_tokenizer(folder, loaded.backend_tokenizer)
    else:
        if type(loaded).__name__ == "LlamaTokenizer" and (folder / "tokenizer.model").exists():
            # That class orders merges by id, and drops a leading space. The plain one does not.
            loaded = TokenizersBackend.from_pretrained(folder)
        tokenizer = _converted_tokenizer(loaded)
        if add_bos is None:  # a SentencePiece model cannot say it; decoders with one have a BOS
            add_bos = (folder / "tokenizer.model").exists()

    named_tokens = {
        name: text
        for name, text in loaded.special_tokens_map.items()
        if isinstance(text, str) and tokenizer.token_to_id(text) is not None
    }
    if add_bos and "bos_token" in named_tokens:
        _begin_with(tokenizer, named_tokens["bos_token"])
    template = loaded.chat_template
    if isinstance(template, dict):
        template = template.get("default")
    return {
        "tokenizer": tokenizer.to_str(),
        "named_tokens": named_tokens,
        "chat_template": template,
    }


def _stage_tekken(folder: Path) -> dict[str, str]:
    """Puts a tokenizer.json in its place, and returns the named tokens that it implies."""
    source = folder / "tekken.json"
    target = folder / "tokenizer.json"
    if target.exists():
        tokenizer = tekken.with_tekken_pattern(Tokenizer.from_file(str(target)), source)
    else:
        tokenizer = tekken.convert_tekken(source)
    tokenizer.save(str(target), pretty=False)
    source.unlink()
    return tekken.NAMED_TOKENS


def _own_tokenizer(folder: Path, rebuilt: Tokenizer) -> Tokenizer:
    """tokenizer.json, with the added tokens of the settings."""
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    stated = {text for name in _TOKEN_SETTINGS for text in _strings(_optional_json(folder / name))}
    own = {token.content: token for token in tokenizer.get_added_tokens_decoder().values()}
    added = dict(own)
    for _, token in sorted(rebuilt.get_added_tokens_decoder().items()):
        text = token.content
        if text in own:
            own[text].special |= token.special
        elif text in stated or tokenizer.token_to_id(text) is not None:
            added[text] = token  # any other is a class's default, and the model has no row for it
    tokenizer.add_tokens([_found_in_raw_text(token) for token in added.values()])
    if rebuilt.post_processor:  # NLLB's file holds a stale language here
        tokenizer.post_processor = rebuilt.post_processor
    return tokenizer


def _found_in_raw_text(token: AddedToken) -> AddedToken:
    """Normalised, a special token gets the space prefix, and is then found only after a space."""
    if not token.special:
        return token
    edges = {"single_word": token.single_word, "lstrip": token.lstrip, "rstrip": token.rstrip}
    return AddedToken(token.content, special=True, normalized=False, **edges)


def _converted_tokenizer(loaded: Any) -> Tokenizer:
    if hasattr(loaded, "spm_source") and not loaded.separate_vocabs:
        return _marian_tokenizer(loaded)
    if not hasattr(loaded, "backend_tokenizer"):
        raise TypeError(f"{type(loaded).__name__} exists only in Python; give --tokenizer-file")
    tokenizer: Tokenizer = loaded.backend_tokenizer
    path = Path(getattr(loaded, "vocab_file", None) or "")
    if type(loaded).__name__ == "T5Tokenizer" and path.is_file():  # it takes all white space alike
        SentencePieceRules.of_model(ModelProto.FromString(path.read_bytes())).apply_to(tokenizer)
    return tokenizer


def _begin_with(tokenizer: Tokenizer, bos: str) -> None:
    if not tokenizer.encode("").ids:
        tokenizer.post_processor = processors.TemplateProcessing(
            [bos, "$A"], special_tokens=[(bos, tokenizer.token_to_id(bos))]
        )


def _optional_json(path: Path) -> dict[str, Any]:
    return dict(json.loads(path.read_bytes())) if path.exists() else {}


def _strings(value: object) -> Iterator[str]:
    """All the keys and strings of a JSON value."""
    if isinstance(value, dict):
        value = [*value.keys(), *value.values()]
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from _strings(item)


def _marian_tokenizer(loaded: Any) -> Tokenizer:
    """Marian splits with the source language's pieces, but numbers them in a joint vocabulary."""
    source: Any = ModelProto.FromString(loaded.spm_source.serialized_model_proto())
    scores = {piece.piece: piece.score for piece in source.pieces}
    pieces = sorted(loaded.encoder, key=loaded.encoder.get)
    scored = [(piece, scores.get(piece, -1000.0 * len(piece))) for piece in pieces]
    tokenizer = Tokenizer(models.Unigram(scored, unk_id=loaded.unk_token_id))
    SentencePieceRules.of_model(source).apply_to(tokenizer)
    tokenizer.decoder = decoders.Metaspace()
    tokenizer.post_processor = processors.TemplateProcessing(
        ["$A", loaded.eos_token], special_tokens=[(loaded.eos_token, loaded.eos_token_id)]
    )
    tags = [piece for piece in pieces if piece.startswith(">>") and piece.endswith("<<")]
    tokenizer.add_special_tokens([*loaded.all_special_tokens, *tags])
    return tokenizer


if __name__ == "__main__":
    sys.modules["torch"] = None  # type: ignore[assignment]  # seconds to import, and not needed
    try:
        Path(sys.argv[1]).write_text(json.dumps(export(Path(sys.argv[2]), sys.argv[3])))
    except Exception as fault:
        sys.exit(" ".join(f"{type(fault).__name__}: {fault}".split()))
