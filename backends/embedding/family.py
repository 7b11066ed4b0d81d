"""What the module of a family of embedders provides."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from backends.checkpoint.config import Config
from backends.checkpoint.embedding_modules import EmbeddingModule
from backends.models.weights import Weights
from backends.ops.protocol import Rows, Stage, Step
from backends.protocol import EmbedderInput


class TextEncoder(Protocol):
    """Read-only weights that give a row for each token. The head does the rest."""

    @property
    def width(self) -> int: ...

    @property
    def stages(self) -> Sequence[Stage]:
        """About one layer each."""

    @property
    def classifier(self) -> Sequence[EmbeddingModule]:
        """The head that lies among its own weights, if it was asked for."""

    def embed(self, step: Step, inputs: Sequence[EmbedderInput]) -> Rows:
        """What the first stage takes."""


@dataclass(frozen=True)
class EncoderFamily:
    """A family, as it runs one checkpoint."""

    config: Config  # with the family's defaults filled in
    build: Callable[[Config, Weights], TextEncoder]
    tensor_name: Callable[[str], str | None]  # from a stored name; None for a spare tensor
    modules: Sequence[str]  # all that the config describes, as the starts of tensors' names
    overflows_float16: bool = False
