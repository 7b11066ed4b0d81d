"""A catalogue's header: the language that it names, and edits to single fields."""

import re
from collections.abc import Mapping
from contextlib import suppress

import langcodes
from langcodes import Language

from gateway.translation.documents.gettext.entries import Msgstr
from gateway.translation.documents.messages.document import Edit
from gateway.translation.matching import best_code

_SCRIPT_MODIFIERS = {"latin": "Latn", "cyrillic": "Cyrl", "devanagari": "Deva", "arabic": "Arab"}
_CHINESE = {"Hans": "CN", "Hant": "TW"}


def fields_of(header: Msgstr | None) -> dict[str, str]:
    """By their names in lower case."""
    lines = header.text.split("\n") if header else []
    fields = (line.partition(":") for line in lines)
    return {name.strip().lower(): value.strip() for name, _, value in fields}


def language_in(name: str) -> str | None:
    """The tag for `pt_BR`, `sr@latin` or `German`. None for a template's placeholder."""
    locale, _, modifier = name.partition("@")
    locale = locale.partition(".")[0]
    if not locale or len(locale) > 40:
        return None
    if langcodes.tag_is_valid(locale):
        language = Language.get(locale)
        script = _SCRIPT_MODIFIERS.get(modifier, language.script)
        return language.update_dict({"script": script}).to_tag() if language.language else None
    with suppress(LookupError):
        if locale.istitle():
            return langcodes.find(locale, language="en").to_tag()
    return None


def is_same_language(tag: str, target: str) -> bool:
    """In the same script. The region may differ: `pt_BR` is filled by a model's `pt`."""
    if not langcodes.tag_is_valid(target) or not best_code(tag, [target], any_script=True):
        return False
    scripts = {Language.get(code).maximize().script for code in (tag, target)}
    return len(scripts) == 1 or scripts == {"Kore", "Hang"}


def locale_name(target: str) -> str:
    """A model's code as gettext writes it: `de` for `deu_Latn`, `zh_TW` for `zh_Hant`."""
    if not langcodes.tag_is_valid(target):
        return re.sub(r"[^\w@-]", "_", target)
    language = Language.get(target).prefer_macrolanguage()
    name = language.language or target
    territory = language.territory
    if name == "zh":
        territory = territory or _CHINESE.get(language.script or "")
    modifiers = [word for word, script in _SCRIPT_MODIFIERS.items() if script == language.script]
    is_usual_script = language.script == Language.make(name).maximize().script
    if territory:
        name += f"_{territory}"
    if modifiers and not is_usual_script:
        name += f"@{modifiers[0]}"
    return name


def header_edit(
    source: str, header: Msgstr | None, fields: Mapping[str, str], newline: str
) -> Edit:
    """Sets these fields. The others keep their bytes."""
    if not header:
        start = int(source.startswith("\ufeff"))
        fields = {"MIME-Version": "1.0", **fields, "Content-Transfer-Encoding": "8bit"}
        lines = ['msgid ""', 'msgstr ""', *(f'"{n}: {value}\\n"' for n, value in fields.items())]
        return start, start, newline.join([*lines, "", ""])
    text = source[header.start : header.end]
    is_open = header.text and not header.text.endswith("\n")
    for name, value in fields.items():
        # A field may run over several strings.
        field = re.search(rf'(?i)(?:(?<=")|(?<=\\n)){name}:(?:[^"\\]|\\[^n]|"\s*+")*+', text)
        if field:
            text = f"{text[: field.start()]}{name}: {value}{text[field.end() :]}"
            continue
        if is_open:
            text = text[:-1] + '\\n"'
            is_open = False
        text += f'{newline}"{name}: {value}\\n"'
    return header.start, header.end, text
