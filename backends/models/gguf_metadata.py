"""A GGUF file's settings for its architecture. It notes which of them a family has read."""

import logging
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from backends.checkpoint.config import Config
from backends.protocol import LoadError

log = logging.getLogger(__name__)

# These repeat what the tensors' shapes say, or change nothing for a prompt of text.
SPARE_KEYS = frozenset(
    {
        "vocab_size",
        "attention.value_length",
        "attention.value_length_swa",
        "attention.layer_norm_epsilon",
        "rope.scaling.finetuned",
    }
)


class ArchitectureMetadata(Mapping[str, Any]):
    """The keys lose the architecture's prefix."""

    def __init__(self, metadata: Config) -> None:
        self._prefix = f"{metadata['general.architecture']}."
        self._values = {
            key.removeprefix(self._prefix): value
            for key, value in metadata.items()
            if key.startswith(self._prefix)
        }
        self._unread = set(self._values) - SPARE_KEYS

    def __getitem__(self, key: str) -> Any:
        if key not in self._values:
            raise LoadError(f"the GGUF file lacks the setting {self._prefix}{key}")
        self._unread.discard(key)
        return self._values[key]

    def __contains__(self, key: object) -> bool:
        return key in self._values

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401

    def warn_of_unread(self) -> None:
        """Converters write many keys that llama.cpp ignores too, so this is no refusal."""
        unread = [key for key in sorted(self._unread) if np.any(np.ravel(self._values[key]) != 0)]
        if unread:
            keys = ", ".join(self._prefix + key for key in unread)
            log.warning("The GGUF file has settings that its family does not use: %s", keys)
