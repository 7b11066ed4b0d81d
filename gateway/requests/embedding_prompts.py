"""Which of an embedding model's prompts a request means, in any vendor's spelling."""

import re
from collections.abc import Sequence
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
# Google's and Jina's narrower purposes, each with the one whose prompt stands in for it.
BROADER = {
    "question_answering": "query",
    "fact_verification": "query",
    "code_retrieval_query": "query",
    "code_query": "query",
    "code_passage": "document",
}
NO_PURPOSE = "text"  # Azure's clients say this


@dataclass(frozen=True)
class ChosenPrompt:
    text: str
    warnings: Sequence[str] = ()


def choose_prompt(config: EmbeddingConfig, name: str | None, param: str) -> ChosenPrompt:
    """Clients send a purpose whatever the model, so one that it has no prompt for only warns.

    A name is refused only if it may be a slip for one of the model's prompts.
    """
    if name is None:
        return ChosenPrompt(config.default_prompt)
    spelling = _spelling(name)
    # As in sentence-transformers, a model with a prompt for queries alone needs none for documents.
    prompts = {"query": "", "document": ""}
    prompts |= {_spelling(known): text for known, text in config.prompts.items()}
    if spelling == NO_PURPOSE and spelling not in prompts:
        return ChosenPrompt(config.default_prompt)

    lack = f"{param}: this model has no prompt {quoted(name)}"
    if not any(prompts.values()):
        advice = "begin each text with it, or set --query-prompt and --document-prompt"
        return ChosenPrompt(
            "", [f"{lack}, so none is used. If it needs one, as E5 does, {advice}."]
        )

    purpose = BROADER.get(spelling, spelling)
    synonyms = next((row for row in SYNONYMS if purpose in row), ())
    if matches := [prompts[each] for each in (spelling, *synonyms) if each in prompts]:
        return ChosenPrompt(config.prompts.get(name) or next(filter(None, matches), ""))
    offer = f"It has: {', '.join(config.prompts)}."
    if not synonyms:
        raise RequestError(f"{lack}. {offer}", param)
    return ChosenPrompt(config.default_prompt, [f"{lack}, so {param} is not applied. {offer}"])


def _spelling(name: str) -> str:
    return re.sub(r"[.\- ]", "_", name.lower())
