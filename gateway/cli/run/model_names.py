"""Notices `stateroom run MODEL`, as Ollama has it, where the model's name would be the prompt."""

import os
import re
import shlex
from collections.abc import Sequence
from typing import NoReturn

from gateway.cli.placement import Placement
from gateway.cli.usage_error import UsageError
from gateway.settings import ModelEntry

# Those that are also common words, such as falcon, count only with a version or a tag.
FAMILIES = (
    *("codegemma", "codellama", "codestral", "deepseek", "devstral", "gemma", "glm", "gpt"),
    *("lfm", "llama", "llava", "magistral", "ministral", "mistral", "mixtral", "moondream"),
    *("nemotron", "olmo", "qwen", "qwq", "smollm", "smolvlm", "starcoder", "tinyllama"),
)
COMMON_WORDS = ("aya", "dolphin", "falcon", "granite", "hermes", "orca", "phi", "t5")
FAMILY = "|".join(FAMILIES)
VERSION = r"[-:]?\d|[-:\d][\w.:-]*\w"
TAG = r"latest|[\d.x]+b([-_][\w.-]+)?|i?q\d\w*|b?f16"
MODEL_NAME = re.compile(
    rf"""
    ({FAMILY})({VERSION})?                             # llama3.2
    | ({"|".join(COMMON_WORDS)})({VERSION})            # phi4
    | [a-z][\w./-]*:({TAG})                            # anything:7b
    | (hf\.co/)?[a-z][\w-]*/[a-z][\w.]*-[\w.-]*\w      # owner/repo-name
    | [a-z][\w-]*/({FAMILY})[\w.]*                     # owner/gpt2
    | \S+\.gguf
    """,
    re.IGNORECASE | re.VERBOSE,
)
LONGEST_NAME = 200


def looks_like_a_model(word: str, configured: Sequence[ModelEntry]) -> bool:
    if len(word) > LONGEST_NAME:
        return False
    if any(word in (entry.model, entry.alias) for entry in configured):
        return True
    is_model_folder = os.path.isfile(f"{word}/config.json")  # noqa: PTH113 - it never raises
    return is_model_folder or bool(MODEL_NAME.fullmatch(word))


def is_offered(word: str, placement: Placement) -> bool:
    """Whether it is the name of a model where the prompt is going, as an alias may be."""
    if placement.server:
        names = [card["id"] for card in placement.server.cards]
    elif placement.url or " " in word:
        return False
    else:
        from backends.loader.cached_models import cached_models

        names = [model.name for model in cached_models()]
    return any(word in (name, name.removesuffix(":latest")) for name in names)


def refuse_model_as_prompt(words: Sequence[str]) -> NoReturn:
    model = shlex.quote(words[0])
    prompt = shlex.quote(" ".join(words[1:]) or "PROMPT")
    raise UsageError(
        f"{model} looks like a model, but `run` takes only a prompt. "
        f"Type `stateroom run --model {model} {prompt}`, or `stateroom chat {model}`; "
        "`stateroom list` shows the models. "
        "If it does begin your prompt, put quotes round all of the prompt, or pipe it in."
    )
