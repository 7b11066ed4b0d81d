"""Which of an embedding model's prompts a request means, in any vendor's spelling."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from gateway.catalog.embedding_config import EmbeddingConfig
from gateway.errors import RequestError, quoted

# Each row names one purpose. A checkpoint's prompts are looked for in this order.
SYNONYMS = (
    ("query", "search_query", "retrieval_query"),
    ("document", "passage", "corpus", "search_document", "retrieval_document", "retrieval_passage"),
    ("classification",),
    ("clustering", "separation"),
    ("sts", "text_matching", "semantic_similarity", "sentence_similarity"),
)


@dataclass(frozen=True)
class ChosenPrompt:
    text: str
    warnings: Sequence[str] = ()


def choose_prompt(config: EmbeddingConfig, name: str | None, param: str) -> ChosenPrompt:
    """Clients send a purpose whatever the model, so one that it has no prompt for only warns."""
    if name is None:
        return ChosenPrompt(config.default_prompt)
    if name in config.prompts:
        return ChosenPrompt(config.prompts[name])
    spelling = _spelling(name)
    synonyms = next((row for row in SYNONYMS if spelling in row), ())
    prompts = {_spelling(known): text for known, text in config.prompts.items()}
    # sentence-transformers saves an empty `query` and `document` beside a model's real prompts.
    matches = [prompts[each] for each in (spelling, *synonyms) if each in prompts]
    if matches:
        return ChosenPrompt(next(filter(None, matches), ""))
    if not synonyms:
        raise RequestError(
            f"{param}: this model has no prompt {quoted(name)}. {_offer(config.prompts)}", param
        )
    warning = (
        f"{param} has no effect: this model has no prompt for {quoted(name)}. If it needs one, as "
        "E5 does, begin each text with it, or serve it with --query-prompt and --document-prompt."
    )
    return ChosenPrompt(config.default_prompt, [warning])


def _spelling(name: str) -> str:
    return re.sub(r"[.\- ]", "_", name.lower())


def _offer(prompts: Mapping[str, str]) -> str:
    if not prompts:
        return "It has none, so leave the field out."
    return f"It has: {', '.join(prompts)}."
