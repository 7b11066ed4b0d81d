"""The curl line that `serve` prints: a request that suits the default model."""

import json

from gateway.catalog.catalog import GENERATING, Catalog, Entry
from gateway.catalog.model import Model

Example = tuple[str, dict[str, object]]  # a path and a body

CHAT: Example = ("/v1/chat/completions", {"messages": [{"role": "user", "content": "Hello"}]})
COMPLETION: Example = ("/v1/completions", {"prompt": "Once upon a time"})
EMBEDDING: Example = ("/v1/embeddings", {"input": "Hello"})
RERANK: Example = (
    "/v1/rerank",
    {"query": "What is red?", "documents": ["Grass is green.", "Roses are red."]},
)


def example_command(url: str, catalog: Catalog) -> str:
    generating = [entry for entry in catalog.entries if entry.kind in GENERATING]
    path, body = _example((generating or catalog.entries)[0])
    command = f"curl {url}{path}"
    if catalog.settings.api_key or catalog.settings.api_key_file:
        command += ' -H "Authorization: Bearer $KEY"'
    return f"{command} -d '{json.dumps(body)}'"


def _example(entry: Entry) -> Example:
    if entry.kind == "embedding":
        return EMBEDDING
    if entry.kind == "rerank":
        return RERANK
    model = entry.model if isinstance(entry.model, Model) else None  # None until its first use
    if entry.kind == "translation":
        return _translation(model)
    return COMPLETION if model and model.is_base_model else CHAT


def _translation(model: Model | None) -> Example:
    target = "de"
    if model:
        if not model.translation:
            return COMPLETION
        targets = model.translation.targets
        if targets and target not in targets:
            target = min(targets, key=lambda code: (code == "en", code))
    return "/translate", {"text": "Good morning.", "translate_from": "en", "translate_to": target}
