"""Notices `stateroom run MODEL`, as Ollama has it, where the model's name would be the prompt."""

import re
import shlex
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from gateway.cli.placement import Placement
from gateway.cli.usage_error import UsageError
from gateway.settings import ModelEntry

FAMILIES = (
    *("codegemma", "codellama", "codestral", "deepseek", "devstral", "gpt-oss", "llava"),
    *("ministral", "mixtral", "moondream", "nemotron", "olmo", "orca-mini", "qwen", "qwq"),
    *("smollm", "smolvlm", "starcoder", "tinyllama"),
)
# These are whole names in Ollama's library, but a sentence may begin with them too.
WORDS_AND_NAMES = ("gemma", "magistral", "mistral")
# These count only with a version.
WORDS = (
    *("aya", "dolphin", "falcon", "glm", "gpt", "granite", "hermes", "lfm", "llama", "orca"),
    *("phi", "t5"),
)

FAMILY = "|".join(FAMILIES)
ANY_FAMILY = "|".join(FAMILIES + WORDS_AND_NAMES + WORDS)
SUFFIX = r"[-:][\w.:-]*\w"
VERSION = r"([-:][\w.:-]*)?\d([\w.:-]*\w)?"
TAG = r"latest|e?\d[\d.x]*b([-_][\w.-]+)?|i?q\d_\w+|b?f16"
MODEL_NAME = re.compile(
    rf"""
    ({FAMILY})({SUFFIX})?                              # codellama
    | ({"|".join(WORDS_AND_NAMES)}){SUFFIX}            # mistral-nemo
    | ({ANY_FAMILY}){VERSION}                          # llama3.2
    | [a-z][\w./-]*:({TAG})                            # anything:7b
    | hf\.co/[\w.-]+/\S+ | (ollama|lmstudio)://\S+
    | [a-z][\w-]*/({FAMILY}|({ANY_FAMILY})[-\d])[\w.-]*  # owner/gpt2
    | [a-z][\w-]*/(?=.*(\d|gguf))[a-z][\w.]*-[\w.-]*\w  # owner/anything-7B
    | \S+\.gguf
    """,
    re.IGNORECASE | re.VERBOSE,
)
LONGEST_NAME = 200


def begins_with_a_model(words: Sequence[str], configured: Sequence[ModelEntry]) -> bool:
    word = words[0]
    if len(word) > LONGEST_NAME:
        return False
    if any(word in (entry.model, entry.alias) for entry in configured):
        return True
    if word in WORDS_AND_NAMES:
        return len(words) <= 2  # alone, or before a quoted prompt
    return bool(MODEL_NAME.fullmatch(word)) or _is_model_folder(Path(word))


def is_offered(word: str, placement: Placement) -> bool:
    """Whether it is the name of a model that the user has, as an alias may be."""
    if " " in word or (placement.url and not placement.server):
        return False
    if placement.server:
        # The server may lack them, and they are quicker to list than the hub's cache.
        from backends.checkpoint.stores.ollama import ollama_models

        served = [card["id"] for card in placement.server.cards]
        return _is_among(word, served + [model.name for model in ollama_models()])
    from backends.loader.cached_models import cached_models

    return _is_among(word, [model.name for model in cached_models()])


def _is_among(word: str, names: Iterable[str]) -> bool:
    """A name may be typed in small letters, but a capital may just begin a sentence."""
    forms = {form for name in names for form in (name, name.removesuffix(":latest"))}
    return word in forms or word in map(str.lower, forms)


def _is_model_folder(folder: Path) -> bool:
    """Many folders have a config.json."""
    with suppress(OSError):
        is_named = bool(folder.name)  # an empty word is not the working folder
        return is_named and (folder / "config.json").is_file() and any(folder.glob("*.safetensors"))
    return False


def refuse_model_as_prompt(words: Sequence[str]) -> NoReturn:
    model = shlex.quote(words[0])
    prompt = shlex.quote(" ".join(words[1:]) or "PROMPT")
    raise UsageError(
        f"{model} looks like a model, but `run` takes only a prompt. "
        f"Type `stateroom run --model {model} {prompt}`, or `stateroom chat {model}`; "
        "`stateroom list` shows the models. "
        "If it does begin your prompt, put quotes round all of the prompt, or pipe it in."
    )
