"""Run as a process: `export OUTPUT FOLDER MODEL_TYPE` writes the tokenizer as JSON."""

import json
import sys
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors


def export(folder: str, model_type: str) -> dict[str, object]:
    sys.modules["torch"] = None  # type: ignore[assignment]  # seconds to import, and not needed
    from transformers import CONFIG_MAPPING, AutoTokenizer, PreTrainedConfig

    config = CONFIG_MAPPING[model_type]() if model_type in CONFIG_MAPPING else PreTrainedConfig()
    loaded = AutoTokenizer.from_pretrained(folder, config=config, trust_remote_code=False)
    template = loaded.chat_template
    if isinstance(template, dict):
        template = template.get("default")
    return {
        "tokenizer": _fast_tokenizer(loaded).to_str(),
        "named_tokens": {
            name: text for name, text in loaded.special_tokens_map.items() if isinstance(text, str)
        },
        "chat_template": template,
    }


def _fast_tokenizer(loaded: Any) -> Tokenizer:
    if hasattr(loaded, "backend_tokenizer"):
        tokenizer: Tokenizer = loaded.backend_tokenizer
        return tokenizer
    if hasattr(loaded, "spm_source") and not loaded.separate_vocabs:
        return _marian_tokenizer(loaded)
    raise TypeError(f"{type(loaded).__name__} exists only in Python; give --tokenizer-file")


def _marian_tokenizer(loaded: Any) -> Tokenizer:
    """Marian splits with the source language's pieces, but numbers them in a joint vocabulary."""
    from sentencepiece.sentencepiece_model_pb2 import ModelProto

    source: Any = ModelProto.FromString(loaded.spm_source.serialized_model_proto())
    scores = {piece.piece: piece.score for piece in source.pieces}
    pieces = sorted(loaded.encoder, key=loaded.encoder.get)
    scored = [(piece, scores.get(piece, -1000.0 * len(piece))) for piece in pieces]
    tokenizer = Tokenizer(models.Unigram(scored, unk_id=loaded.unk_token_id))
    if table := source.normalizer_spec.precompiled_charsmap:
        tokenizer.normalizer = normalizers.Precompiled(table)
    steps = [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()]
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(steps)
    tokenizer.decoder = decoders.Metaspace()
    tokenizer.post_processor = processors.TemplateProcessing(
        ["$A", loaded.eos_token], special_tokens=[(loaded.eos_token, loaded.eos_token_id)]
    )
    tags = [piece for piece in pieces if piece.startswith(">>") and piece.endswith("<<")]
    tokenizer.add_special_tokens([*loaded.all_special_tokens, *tags])
    return tokenizer


if __name__ == "__main__":
    try:
        Path(sys.argv[1]).write_text(json.dumps(export(*sys.argv[2:])))
    except Exception as fault:
        sys.exit(" ".join(f"{type(fault).__name__}: {fault}".split()))
