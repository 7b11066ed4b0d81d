"""How a particular model is asked to translate, from templates/translation.toml."""

import re
import tomllib
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

from gateway.translation.languages import english_name, is_language, is_language_family
from gateway.vocabulary import Vocabulary


@dataclass(frozen=True)
class TranslationFormat:
    prefix: str
    reply_start: str
    tags: Mapping[str, str]  # from language codes to tokens
    sources: Collection[str] | None  # None for any
    targets: Collection[str] | None
    in_template: bool = False  # the chat template takes the languages, and does nothing else

    def fill(self, text: str, source: str, target: str) -> str:
        return text.format(
            source=english_name(source),
            target=english_name(target),
            source_tag=self.tags.get(source),
            target_tag=self.tags.get(target),
        )


def find_translation_format(
    traits: Mapping[str, Any], vocabulary: Vocabulary
) -> TranslationFormat | None:
    """`traits` holds the entries of the model's config and its tokenizer's, and chat_template."""
    entries = tomllib.loads((files("templates") / "translation.toml").read_text(encoding="utf-8"))
    tokens = sorted(vocabulary.tokens()) if traits["is_encoder_decoder"] else []
    for entry in entries.values():
        if "tags" in entry:
            tags = _language_tags(entry["tags"], tokens)
            if tags:
                return TranslationFormat(
                    prefix=entry["prefix"],
                    reply_start=entry.get("reply_start", ""),
                    tags=tags,
                    sources=tags if "{source_tag}" in entry["prefix"] else None,
                    targets=tags,
                )
        elif "template_has" in entry:
            template = traits.get("chat_template") or ""
            codes = re.findall(entry["codes"], template)
            if entry["template_has"] in template:
                languages = list(filter(is_language, dict.fromkeys(codes))) or None
                return TranslationFormat("", "", {}, languages, languages, in_template=True)
        elif all(traits.get(key) in values for key, values in entry["when"].items()):
            return TranslationFormat(
                prefix=entry.get("prefix", ""),
                reply_start="",
                tags={},
                sources=_sources(entry.get("sources"), traits),
                targets=_languages(entry.get("targets"), traits),
            )
    return None


def _language_tags(pattern: str, tokens: Iterable[str]) -> dict[str, str]:
    """From language codes to tokens. The pattern's one group is the code."""
    matches = map(re.compile(pattern).fullmatch, tokens)
    return {match[1]: match[0] for match in matches if match and is_language(match[1])}


def _sources(stated: list[str] | None, traits: Mapping[str, Any]) -> list[str] | None:
    """Marian's source may be a group, such as `mul` or `roa`, whose members it does not list."""
    codes = _languages(stated, traits)
    return None if not codes or any(map(is_language_family, codes)) else codes


def _languages(stated: list[str] | None, traits: Mapping[str, Any]) -> list[str] | None:
    if stated is None:
        return None
    codes = [code.format_map(defaultdict(str, traits)) for code in stated]
    return [code for code in codes if is_language(code)]
