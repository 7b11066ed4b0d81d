"""Qwen3-VL and Qwen3.5. A picture keeps its shape, and is scaled to whole squares of patches."""

from math import ceil, floor, sqrt
from typing import TYPE_CHECKING

from backends.checkpoint.config import Config
from backends.protocol import Floats, LoadError, PictureLayout
from backends.vision import qwen_tower
from backends.vision.family import MmprojFormat, VisionFamily, VisionFiles
from backends.vision.pixel_settings import BICUBIC, PixelSettings, without_nulls
from backends.vision.qwen_mmproj import convert_mmproj

if TYPE_CHECKING:
    from PIL.Image import Image

START = "<|vision_start|>"
ROW = "<|image_pad|>"
END = "<|vision_end|>"
LOW_DETAIL_TOKENS = 256  # 512 by 512 pixels, as in OpenAI's API
# As in llama.cpp. A layer's time grows with the square of this, and other streams wait for it.
DEFAULT_MAX_TOKENS = 4096
# Those of Qwen2-VL, whose image processor these models use.
DEFAULTS = {
    "image_mean": [0.48145466, 0.4578275, 0.40821073],
    "image_std": [0.26862954, 0.26130258, 0.27577711],
    "size": {"shortest_edge": 3136, "longest_edge": 1_003_520},
}
TOWER_KEYS = {
    "patch_size": "patch_size",
    "merge_size": "spatial_merge_size",
    "temporal_patch_size": "temporal_patch_size",
}


class Processor:
    marker = START + ROW + END
    row_token = ROW
    bidirectional = False
    longest_whole_run = 0

    def __init__(self, files: VisionFiles) -> None:
        tower = qwen_tower.tower_config(files.config)
        settings = DEFAULTS | without_nulls(files.preprocessing)
        _check_fits_tower(settings, tower)
        self._pixels = PixelSettings.of(settings, resample=BICUBIC)
        self._square: int = tower["patch_size"] * tower["spatial_merge_size"]  # a token's side
        self._min_pixels = _pixel_limit(settings, "min_pixels", "shortest_edge")
        self._max_pixels = _pixel_limit(settings, "max_pixels", "longest_edge")
        self._max_tokens = files.max_tokens or DEFAULT_MAX_TOKENS

    def layout(self, width: int, height: int, *, low_detail: bool) -> PictureLayout:
        columns, lines = self._smart_resize(width, height)
        limit = min(self._max_tokens, LOW_DETAIL_TOKENS) if low_detail else self._max_tokens
        if columns * lines > limit:
            columns, lines = self._grid_within(width, height, limit * self._square**2)
            # A strip that is one token across is still too long, so it is squeezed.
            columns = min(columns, limit)
            lines = min(lines, limit)
        size = (columns * self._square, lines * self._square)
        return PictureLayout(START + ROW * (columns * lines) + END, size, columns)

    def tiles(self, picture: "Image", layout: PictureLayout) -> list[Floats]:
        return [self._pixels.normalised(self._pixels.resized(picture, layout.size))]

    def _smart_resize(self, width: int, height: int) -> tuple[int, int]:
        """Tokens across and down: the nearest, if their area is within the model's limits."""
        square = self._square
        columns = round(width / square)
        lines = round(height / square)
        area = columns * lines * square**2
        if area > self._max_pixels:
            return self._grid_within(width, height, self._max_pixels)
        if area < self._min_pixels:
            scale = sqrt(self._min_pixels / (width * height))
            return ceil(width * scale / square), ceil(height * scale / square)
        return columns, lines

    def _grid_within(self, width: int, height: int, pixels: int) -> tuple[int, int]:
        divisor = sqrt(width * height / pixels)
        columns = floor(width / divisor / self._square)
        lines = floor(height / divisor / self._square)
        return max(columns, 1), max(lines, 1)


def _check_fits_tower(settings: Config, tower: Config) -> None:
    for key, tower_key in TOWER_KEYS.items():
        if settings.get(key, tower[tower_key]) != tower[tower_key]:
            raise LoadError(
                f"its image processor has {key} {settings[key]}, and its tower takes "
                f"{tower[tower_key]}"
            )


def _pixel_limit(settings: Config, old_key: str, key: str) -> int:
    """An area, though the newer key calls it an edge. The older key wins, as in transformers."""
    size = settings["size"] if isinstance(settings["size"], dict) else {}
    limit = settings.get(old_key, size.get(key) or size.get(old_key))
    if not isinstance(limit, int | float) or limit < 1:
        raise LoadError(
            f"its image processor needs a number of pixels as {old_key} or as size.{key}, "
            f"and has {limit!r}"
        )
    return int(limit)


FAMILY = VisionFamily(
    model_types=("qwen3_vl", "qwen3_vl_moe", "qwen3_5", "qwen3_5_moe"),
    processor=Processor,
    build=qwen_tower.build,
    # transformers' name, mlx-vlm's, and that of some fine-tunes.
    modules=("visual.", "vision_tower.", "language_model.visual."),
    renames={r"^(vision_tower|language_model\.visual)\.": "visual."},
    mmproj=MmprojFormat("qwen3vl_merger", convert_mmproj),
)
