"""What a model is for: chat, translation or embedding. Listed or loaded, it is decided here."""

import tomllib
from functools import cache
from importlib.resources import files

from backends.checkpoint.config import Config


def model_kind(*, embeds: bool = False, encoder_decoder: bool, chat_template: str | None) -> str:
    if embeds:
        return "embedding"
    takes_languages = any(mark in (chat_template or "") for mark in _translator_marks())
    return "translation" if encoder_decoder or takes_languages else "chat"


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
