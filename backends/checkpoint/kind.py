"""What a model is for, as far as its files tell: chat, translation or embedding."""

import tomllib
from importlib.resources import files

from backends.checkpoint.config import Config


def model_kind(config: Config, chat_template: str | None, *, embeds: bool) -> str:
    if embeds:
        return "embedding"
    if is_encoder_decoder(config) or _takes_languages(chat_template or ""):
        return "translation"
    return "chat"


def is_encoder_decoder(config: Config) -> bool:
    return bool(config.get("is_encoder_decoder")) or config.get("model_type") in ("t5", "mt5")


def _takes_languages(chat_template: str) -> bool:
    """Such a template, as TranslateGemma's, does nothing but ask for a translation."""
    formats = tomllib.loads((files("templates") / "translation.toml").read_text(encoding="utf-8"))
    marks = [entry["template_has"] for entry in formats.values() if "template_has" in entry]
    return any(mark in chat_template for mark in marks)
