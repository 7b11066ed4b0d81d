"""SmolVLM, SmolVLM2 and Idefics3. A picture is cut into tiles, and then shown whole as one more."""

from dataclasses import dataclass
from math import ceil
from typing import TYPE_CHECKING

from backends.checkpoint.config import Config
from backends.checkpoint.tensors import Tensors
from backends.models.registry import decoder_config
from backends.models.weights import Weights
from backends.ops.protocol import Device, Matrix, Ops, Rows
from backends.protocol import Encoding, Floats, LoadError, PictureLayout
from backends.vision import mmproj, siglip
from backends.vision.family import MmprojFormat, VisionFamily, VisionFiles
from backends.vision.pixel_settings import LANCZOS, PixelSettings

if TYPE_CHECKING:
    from PIL.Image import Image

PROJECTION = "connector.modality_projection.proj"
DEFAULTS = siglip.DEFAULTS | {"hidden_size": 1152, "num_attention_heads": 16, "patch_size": 32}
DEFAULT_TILE = 364
TILES_ALONG_AN_EDGE = 4  # in every published model
MAX_EDGE = 4096
BORDER = "<fake_token_around_image>"


class Processor:
    marker = "<image>"
    row_token = "<image>"
    bidirectional = False
    longest_whole_run = 0

    def __init__(self, files: VisionFiles) -> None:
        tower = _tower_config(files.config)
        siglip.check_supported(tower)
        settings = files.preprocessing
        self._pixels = PixelSettings.of(settings, resample=LANCZOS)
        self._tile = _longest_edge(settings, "max_image_size", DEFAULT_TILE)
        self._edge = _longest_edge(settings, "size", TILES_ALONG_AN_EDGE * DEFAULT_TILE)
        self._splits = settings.get("do_image_splitting", True)
        self._max_tokens = files.max_tokens
        self._columns = siglip.patches_per_side(tower) // _scale_factor(files.config)
        if self._tile // tower["patch_size"] != siglip.patches_per_side(tower):
            raise LoadError(
                f"its processor cuts tiles of {self._tile} pixels, and its tower takes "
                f"{tower['image_size']}"
            )

    def layout(self, width: int, height: int, *, low_detail: bool) -> PictureLayout:
        across = down = 1
        if self._splits and not low_detail:
            across, down = self._grid_within_limit(width, height)
        rows = self.row_token * self._columns**2
        text = ""
        if across * down > 1:
            for line in range(1, down + 1):
                for column in range(1, across + 1):
                    text += f"{BORDER}<row_{line}_col_{column}>{rows}"
                text += "\n"
            text += "\n"
        text += f"{BORDER}<global-img>{rows}{BORDER}"
        return PictureLayout(text, (across * self._tile, down * self._tile), self._columns)

    def tiles(self, picture: "Image", layout: PictureLayout) -> list[Floats]:
        """Each resampling changes the pixels, so these are the steps that it was trained on."""
        tile = self._tile
        width, height = layout.size
        is_split = layout.size != (tile, tile)
        edge = min(self._edge, max(width, height)) if is_split else self._edge
        picture = self._pixels.resized(picture, _scaled(*picture.size, edge))
        picture = self._pixels.resized(picture, layout.size)
        tiles = []
        if is_split:
            for top in range(0, height, tile):
                for left in range(0, width, tile):
                    tiles.append(picture.crop((left, top, left + tile, top + tile)))
        tiles.append(self._pixels.resized(picture, (tile, tile)))
        return [self._pixels.normalised(each) for each in tiles]

    def _grid_within_limit(self, width: int, height: int) -> tuple[int, int]:
        edge = self._edge
        while edge > self._tile:
            across, down = self._grid(*_scaled(width, height, edge))
            tokens = (across * down + 1) * self._columns**2
            if self._max_tokens is None or tokens <= self._max_tokens:
                return across, down
            edge = (max(across, down) - 1) * self._tile
        return 1, 1

    def _grid(self, width: int, height: int) -> tuple[int, int]:
        """The longer side is stretched to whole tiles first, and the other follows it."""
        tile = self._tile
        aspect = width / height
        if width >= height:
            across = ceil(width / tile)
            down = ceil(int(across * tile / aspect) / tile)
        else:
            down = ceil(height / tile)
            across = ceil(int(down * tile * aspect) / tile)
        return max(across, 1), max(down, 1)


def _scaled(width: int, height: int, edge: int) -> tuple[int, int]:
    """The longer side becomes `edge`, and the other one is rounded up to an even number."""
    width, height = _with_longer_side(width, height, edge, multiple=2)
    if max(width, height) > MAX_EDGE:
        return _with_longer_side(width, height, MAX_EDGE, multiple=1)
    return width, height


def _with_longer_side(width: int, height: int, edge: int, *, multiple: int) -> tuple[int, int]:
    aspect = width / height
    shorter = int(edge / aspect) if width >= height else int(edge * aspect)
    shorter = max(shorter + shorter % multiple, 1)
    return (edge, shorter) if width >= height else (shorter, edge)


def _longest_edge(settings: Config, key: str, default: int) -> int:
    size = settings.get(key) or {"longest_edge": default}
    edge = size.get("longest_edge") if isinstance(size, dict) else None
    if not isinstance(edge, int) or edge < 1:
        raise LoadError(f"its image processor's {key} is {size}, and needs a longest_edge")
    return edge


@dataclass(frozen=True, eq=False)
class Tower:
    encoder: siglip.Siglip
    scale_factor: int
    projection: Matrix

    def encode(self, device: Device, tile: Floats) -> Encoding[Floats]:
        """The patches of a square, side by side, are what the pixel shuffle makes."""
        return self.encoder.encode(device, tile, self.scale_factor, self._project)

    def _project(self, ops: Ops, x: Rows) -> Rows:
        return ops.linear(x, self.projection)


def build(config: Config, weights: Weights) -> Tower:
    encoder = siglip.load_siglip(_tower_config(config), weights)
    factor = _scale_factor(config)
    outputs = {PROJECTION: decoder_config(config)["hidden_size"]}
    return Tower(encoder, factor, weights.matrix(outputs, encoder.width * factor**2))


def _tower_config(config: Config) -> Config:
    return {**DEFAULTS, **(config.get("vision_config") or {})}


def _scale_factor(config: Config) -> int:
    return int(config.get("scale_factor", 2))


def convert_mmproj(metadata: Config, tensors: Tensors, text_config: Config) -> VisionFiles:
    tower, tensors = siglip.convert_mmproj(metadata, tensors, {"mm.model.fc": PROJECTION})
    config = {
        "model_type": "idefics3",
        "text_config": text_config,
        "vision_config": tower,
        "scale_factor": metadata["clip.vision.projector.scale_factor"],
    }
    tile = tower["image_size"]
    edge = metadata.get("clip.vision.preproc_image_size") or TILES_ALONG_AN_EDGE * tile
    sizes = {"size": {"longest_edge": edge}, "max_image_size": {"longest_edge": tile}}
    return VisionFiles(config, mmproj.preprocessing(metadata) | sizes, tensors)


FAMILY = VisionFamily(
    model_types=("idefics3", "smolvlm"),
    processor=Processor,
    build=build,
    modules=("vision_model.", "connector."),
    mmproj=MmprojFormat("idefics3", convert_mmproj),
)
