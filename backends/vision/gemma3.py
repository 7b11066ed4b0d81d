"""Gemma 3. A picture is squeezed into one square, whose patches are pooled to 256 rows."""

from dataclasses import dataclass
from math import isqrt
from typing import TYPE_CHECKING

from backends.checkpoint.config import Config
from backends.checkpoint.tensors import Tensors
from backends.models.gemma3 import without_norm_offset
from backends.models.registry import decoder_config
from backends.models.weights import Weights
from backends.ops.protocol import Device, Matrix, Ops, RmsNorm, Rows
from backends.protocol import Encoding, Floats, LoadError, PictureLayout
from backends.vision import mmproj, siglip
from backends.vision.family import MmprojFormat, VisionFamily, VisionFiles
from backends.vision.patch_rows import float_matrix
from backends.vision.pixel_settings import BILINEAR, PixelSettings

if TYPE_CHECKING:
    from PIL.Image import Image

ROW_TOKEN = "<image_soft_token>"
# The vocabulary of many GGUF files ends just before that one. Its embedding is never used.
SPARE_TOKEN = "<pad>"
NORM = "multi_modal_projector.mm_soft_emb_norm"
PROJECTION = "multi_modal_projector.mm_input_projection_weight"  # stored as [inputs, outputs]
MMPROJ_NAMES = {"mm.soft_emb_norm": NORM, "mm.input_projection.weight": PROJECTION}
DEFAULT_SIZE = {"height": 224, "width": 224}
DEFAULT_POOL = 4


class Processor:
    marker = "<start_of_image>"
    bidirectional = True

    def __init__(self, files: VisionFiles) -> None:
        self.row_token = ROW_TOKEN
        if ROW_TOKEN not in files.added_tokens and SPARE_TOKEN in files.added_tokens:
            self.row_token = SPARE_TOKEN
        tower = _tower_config(files.config)
        siglip.check_supported(tower)
        self._pixels = PixelSettings.of(files.preprocessing, resample=BILINEAR)
        self._columns = siglip.patches_per_side(tower) // _pool(files.config)
        self.longest_whole_run = self._columns**2
        self._edge: int = tower["image_size"]
        size = files.preprocessing.get("size") or DEFAULT_SIZE
        if size not in (self._edge, {"height": self._edge, "width": self._edge}):
            raise LoadError(f"its processor scales to {size}, and its tower takes {self._edge}")

    def layout(self, width: int, height: int, *, low_detail: bool) -> PictureLayout:
        rows = self.row_token * self._columns**2
        text = f"\n\n{self.marker}{rows}<end_of_image>\n\n"
        return PictureLayout(text, (self._edge, self._edge), self._columns)

    def tiles(self, picture: "Image", layout: PictureLayout) -> list[Floats]:
        return [self._pixels.normalised(self._pixels.resized(picture, layout.size))]


@dataclass(frozen=True, eq=False)
class Tower:
    encoder: siglip.Siglip
    pool: int  # patches along the edge of a square that is averaged
    norm: RmsNorm
    projection: Matrix
    embedding_scale: float  # the decoder applies it to all rows, though it is meant for tokens

    def encode(self, device: Device, tile: Floats) -> Encoding[Floats]:
        rows = yield from self.encoder.encode(device, tile, self.pool, self._project)
        return rows / self.embedding_scale

    def _project(self, ops: Ops, squares: Rows) -> Rows:
        width = self.encoder.width
        total = ops.columns(squares, 0, width)
        for start in range(width, self.pool**2 * width, width):
            total = ops.add(total, ops.columns(squares, start, start + width))
        mean = ops.scale(total, self.pool**-2)
        return ops.linear(ops.rms_norm(mean, self.norm), self.projection)


def build(config: Config, weights: Weights) -> Tower:
    tower = _tower_config(config)
    encoder = siglip.load_siglip(tower, weights)
    text_width = decoder_config(config)["hidden_size"]
    projection = weights.array(PROJECTION, encoder.width, text_width)
    return Tower(
        encoder=encoder,
        pool=_pool(config),
        norm=weights.rms_norm(weights.floats(NORM, encoder.width) + 1, tower["layer_norm_eps"]),
        projection=float_matrix(weights, projection.T),
        embedding_scale=text_width**0.5,
    )


def _tower_config(config: Config) -> Config:
    return {**siglip.DEFAULTS, **(config.get("vision_config") or {})}


def _pool(config: Config) -> int:
    side = siglip.patches_per_side(_tower_config(config))
    return side // isqrt(config.get("mm_tokens_per_image", 256))


def convert_mmproj(metadata: Config, tensors: Tensors, text_config: Config) -> VisionFiles:
    tower, tensors = siglip.convert_mmproj(metadata, tensors, MMPROJ_NAMES)
    norm = without_norm_offset(tensors[f"{NORM}.weight"])
    pool = metadata.get("clip.vision.projector.scale_factor", DEFAULT_POOL)
    config = {
        "model_type": "gemma3",
        "text_config": text_config,
        "vision_config": tower,
        "mm_tokens_per_image": (siglip.patches_per_side(tower) // pool) ** 2,
    }
    preprocessing = mmproj.preprocessing(metadata) | {"size": tower["image_size"]}
    return VisionFiles(config, preprocessing, Tensors({**tensors, f"{NORM}.weight": norm}))


FAMILY = VisionFamily(
    model_types=("gemma3",),
    processor=Processor,
    build=build,
    modules=("vision_tower.", "multi_modal_projector."),
    renames={
        r"^vision_tower\.(vision_model\.)?": "vision_model.",
        r"^vision_model\.head\..*": "",  # SigLIP's own pooling
    },
    mmproj=MmprojFormat("gemma3", convert_mmproj),
)
