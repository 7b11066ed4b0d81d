"""What a model is for: chat, translation, embedding or rerank. Listed or loaded, this decides."""

import tomllib
from collections.abc import Container, Sequence
from functools import cache
from importlib.resources import files

from backends.checkpoint.config import Config
from backends.checkpoint.embedding_modules import EmbeddingModule, has_pooling

EMBEDDING = "embedding"
RERANK = "rerank"
ROBERTA_TYPES = ("roberta", "xlm-roberta", "camembert")
BERT_TYPES = ("bert", *ROBERTA_TYPES)
GGUF_RANK = 4  # the pooling type of a classifier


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
    if has_one_label(config):
        return RERANK
    return EMBEDDING if modules or is_bare_encoder(config) else None


def has_one_label(config: Config) -> bool:
    """Such a classifier scores a pair of texts."""
    labels = config.get("num_labels") or len(config.get("id2label") or ())
    return _architecture(config).endswith("ForSequenceClassification") and labels == 1


def is_bare_encoder(config: Config) -> bool:
    """A BERT with no head, or only that of its pre-training."""
    if config.get("model_type") not in BERT_TYPES or config.get("is_decoder"):
        return False
    task = _architecture(config).partition("For")[2]
    return task in ("", "MaskedLM", "PreTraining")


def _architecture(config: Config) -> str:
    return str((config.get("architectures") or [""])[0])


def is_encoder_decoder(config: Config) -> bool:
    return bool(config.get("is_encoder_decoder")) or config.get("model_type") in ("t5", "mt5")


def gguf_embedder_kind(metadata: Config, tensor_names: Container[str]) -> str | None:
    """Only its pooling tells Qwen3-Embedding from Qwen3. The type 0 is none."""
    architecture = metadata.get("general.architecture")
    pooling = metadata.get(f"{architecture}.pooling_type", 0)
    is_encoder = architecture in ("bert", "gemma-embedding")
    if pooling == GGUF_RANK or (is_encoder and not pooling and "cls.output.weight" in tensor_names):
        return RERANK
    return EMBEDDING if pooling > 0 or is_encoder else None


@cache
def _translator_marks() -> tuple[str, ...]:
    """A template with one of these, as TranslateGemma's, does nothing but ask for a translation."""
    formats = tomllib.loads((files("templates") / "translation.toml").read_text(encoding="utf-8"))
    return tuple(entry["template_has"] for entry in formats.values() if "template_has" in entry)
