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
    spelling = _spelling(name)
    synonyms = next((row for row in SYNONYMS if spelling in row), ())
    prompts = {_spelling(known): text for known, text in config.prompts.items()}
    matches = [prompts[each] for each in (spelling, *synonyms) if each in prompts]
    if not (matches or synonyms):
        raise RequestError(
            f"{param}: this model has no prompt {quoted(name)}. {_offer(config.prompts)}", param
        )
    # sentence-transformers saves an empty `query` and `document`, beside real prompts or none.
    if matches and any(prompts.values()):
        return ChosenPrompt(config.prompts.get(name) or next(filter(None, matches), ""))
    warning = (
        f"{param}: this model has no prompt for {quoted(name)}, so none is used. If it needs one, "
        "as E5 does, begin each text with it, or set --query-prompt and --document-prompt."
    )
    return ChosenPrompt("", [warning])


def _spelling(name: str) -> str:
    return re.sub(r"[.\- ]", "_", name.lower())


def _offer(prompts: Mapping[str, str]) -> str:
    if not prompts:
        return "It has none, so leave the field out."
    return f"It has: {', '.join(prompts)}."
