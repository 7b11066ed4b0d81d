"""What a model is for: chat, translation, embedding or rerank. Listed or loaded, this decides."""

import tomllib
from collections.abc import Sequence
from functools import cache
from importlib.resources import files

from backends.checkpoint.config import Config
from backends.checkpoint.embedding_modules import EmbeddingModule, has_pooling

EMBEDDING = "embedding"
RERANK = "rerank"
ROBERTA_TYPES = ("roberta", "xlm-roberta", "camembert")
BERT_TYPES = ("bert", *ROBERTA_TYPES)


def model_kind(
    *, embedder: str | None = None, encoder_decoder: bool, chat_template: str | None
) -> str:
    """`embedder` is what `embedder_kind` gives."""
    if embedder:
        return embedder
    takes_languages = any(mark in (chat_template or "") for mark in _translator_marks())
    return "translation" if encoder_decoder or takes_languages else "chat"


def embedder_kind(
    config: Config, modules: Sequence[EmbeddingModule], sentence_config: Config
) -> str | None:
    """None for a model that gives neither vectors nor scores."""
    if has_pooling(modules):
        return RERANK if sentence_config.get("model_type") == "CrossEncoder" else EMBEDDING
    if _architecture(config).endswith("ForSequenceClassification") and _labels(config) == 1:
        return RERANK
    return EMBEDDING if modules or is_bare_encoder(config) else None


def is_bare_encoder(config: Config) -> bool:
    """A BERT with no head, or only that of its pre-training."""
    if config.get("model_type") not in BERT_TYPES or config.get("is_decoder"):
        return False
    task = _architecture(config).partition("For")[2]
    return task in ("", "MaskedLM", "PreTraining")


def _architecture(config: Config) -> str:
    return str((config.get("architectures") or [""])[0])


def _labels(config: Config) -> int:
    return int(config.get("num_labels") or len(config.get("id2label") or ()) or 2)


def is_encoder_decoder(config: Config) -> bool:
    return bool(config.get("is_encoder_decoder")) or config.get("model_type") in ("t5", "mt5")


def gguf_embeds(metadata: Config) -> bool:
    """Only its pooling tells Qwen3-Embedding from Qwen3. The type 0 is none."""
    architecture = metadata.get("general.architecture")
    return bool(metadata.get(f"{architecture}.pooling_type", 0) > 0)


@cache
def _translator_marks() -> tuple[str, ...]:
    """A template with one of these, as TranslateGemma's, does nothing but ask for a translation."""
    formats = tomllib.loads((files("templates") / "translation.toml").read_text(encoding="utf-8"))
    return tuple(entry["template_has"] for entry in formats.values() if "template_has" in entry)
