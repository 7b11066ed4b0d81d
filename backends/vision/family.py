"""What a vision family's module provides."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

from backends.checkpoint.config import Config
from backends.checkpoint.tensors import Tensors
from backends.models.weights import Weights
from backends.ops.protocol import Device
from backends.protocol import Encoding, Floats, PictureLayout

if TYPE_CHECKING:
    from PIL.Image import Image


class Processor(Protocol):
    """All that needs no weights. Its first five members are those of `Vision`."""

    @property
    def marker(self) -> str: ...

    @property
    def row_token(self) -> str: ...

    @property
    def bidirectional(self) -> bool: ...

    @property
    def longest_whole_run(self) -> int: ...

    def layout(self, width: int, height: int, *, low_detail: bool) -> PictureLayout: ...

    def tiles(self, picture: "Image", layout: PictureLayout) -> Sequence[Floats]:
        """Normalised pixels, [height, width, 3], for each run of rows in the layout's text."""


class Tower(Protocol):
    def encode(self, device: Device, tile: Floats) -> Encoding[Floats]:
        """The tile's rows, as `models.picture_input` takes them: before any embedding scale."""


@dataclass(frozen=True)
class VisionFiles:
    """A tower as transformers would have it."""

    config: Config  # the whole model's, with `vision_config` and `text_config` in it
    preprocessing: Config  # the processor's settings, and the image processor's over them
    tensors: Tensors  # the tower's and the projector's alone
    # The most rows for a picture. A processor that cannot go so low gives its cheapest layout.
    max_tokens: int | None = None
    added_tokens: frozenset[str] = frozenset()  # those that the tokenizer always keeps whole


@dataclass(frozen=True)
class MmprojFormat:
    projector_type: str  # in llama.cpp's file
    # From that file's metadata and tensors, and the text model's config.
    convert: Callable[[Config, Tensors, Config], VisionFiles]
    written_as: str | None = None  # the text model's type, if llama.cpp gives it another family's


@dataclass(frozen=True)
class VisionFamily:
    model_types: Sequence[str]  # of the whole model, in config.json
    processor: Callable[[VisionFiles], Processor]  # it raises LoadError for settings that it lacks
    build: Callable[[Config, Weights], Tower]
    # Its tensors begin with one of these, once a leading "model." is dropped.
    modules: Sequence[str]
    # After that: patterns and replacements. A tensor that is renamed to nothing is left out.
    renames: Mapping[str, str] = field(default_factory=dict)
    mmproj: MmprojFormat | None = None
