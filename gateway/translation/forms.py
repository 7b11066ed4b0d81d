"""How a particular model is asked to translate, from templates/translation.toml."""

import re
import tomllib
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

from gateway.translation.languages import english_name, is_language
from gateway.vocabulary import Vocabulary


@dataclass(frozen=True)
class Form:
    prefix: str
    reply_start: str
    tags: Mapping[str, str]  # from language codes to tokens
    sources: Collection[str] | None  # None for any
    targets: Collection[str] | None

    def fill(self, text: str, source: str, target: str) -> str:
        return text.format(
            source=english_name(source),
            target=english_name(target),
            source_tag=self.tags.get(source),
            target_tag=self.tags.get(target),
        )


def find_form(traits: Mapping[str, Any], vocabulary: Vocabulary) -> Form | None:
    """`traits` holds the entries of the model's config and its tokenizer's."""
    entries = tomllib.loads((files("templates") / "translation.toml").read_text(encoding="utf-8"))
    tokens = sorted(vocabulary.tokens()) if traits["is_encoder_decoder"] else []
    for entry in entries.values():
        if "tags" in entry:
            found = filter(None, map(re.compile(entry["tags"]).fullmatch, tokens))
            if tags := {tag[1]: tag[0] for tag in found if is_language(tag[1])}:
                sources = tags if "{source_tag}" in entry["prefix"] else None
                return Form(entry["prefix"], entry.get("reply_start", ""), tags, sources, tags)
        elif all(traits.get(key) in values for key, values in entry["when"].items()):
            stated = (_languages(entry.get(side), traits) for side in ("sources", "targets"))
            return Form(entry.get("prefix", ""), "", {}, *stated)
    return None


def _languages(stated: list[str] | None, traits: Mapping[str, Any]) -> list[str] | None:
    if stated is None:
        return None
    codes = [code.format_map(defaultdict(str, traits)) for code in stated]
    return [code for code in codes if is_language(code)]
