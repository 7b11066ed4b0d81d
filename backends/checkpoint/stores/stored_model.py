"""A model in another program's store, as far as the names of its files tell."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

Store = Literal["Ollama", "LM Studio"]
# Before a name, these leave no doubt of the store. No hub id begins so.
PREFIXES: dict[Store, str] = {"Ollama": "ollama://", "LM Studio": "lmstudio://"}


@dataclass(frozen=True)
class StoredModel:
    store: Store
    name: str  # as its store lists it
    full_name: str  # it stays the same, whatever else the store comes to hold
    other_names: Sequence[str]
    path: Path  # Ollama's manifest, or LM Studio's GGUF file or MLX folder
    embedding_name: str = ""  # as its store lists it if it is an embedding model

    @property
    def address(self) -> str:
        """A name that can mean no other model."""
        return self.prefixed(self.full_name)

    def prefixed(self, name: str) -> str:
        prefix = PREFIXES[self.store]
        return prefix + name.removeprefix(prefix)

    def name_as(self, kind: str) -> str:
        if kind == "embedding" and self.embedding_name:
            return self.embedding_name
        return self.name

    def answers_to(self, name: str) -> bool:
        wanted = name.casefold().removeprefix(PREFIXES[self.store])
        names = (self.name, self.full_name, *self.other_names)
        return any(own.casefold() == wanted for own in names)
