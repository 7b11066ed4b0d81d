"""gemma4_unified has no encoder: each square of pixels is projected to one row of the decoder."""

from dataclasses import dataclass

import numpy as np

from backends.checkpoint.config import Config
from backends.models.weights import Projection, Weights
from backends.ops.protocol import Device, LayerNorm, Matrix, Ops, Rows
from backends.protocol import Encoding, Floats
from backends.vision.gemma4_rows import PositionTables, Projector, load_projector
from backends.vision.patch_rows import beside
from backends.vision.pixels import patches

MODULE = "vision_embedder"
EPSILON = 1e-5  # torch's default for LayerNorm; the config has no say
# The dense layer's outputs overflow float16, so its inputs are scaled down. The norm after it
# takes that back, and a power of two rounds nothing.
DENSE_SCALE = 2.0**-8


@dataclass(frozen=True)
class PixelNorm:
    """A LayerNorm on the host. In a nearly flat square it would magnify 16-bit rounding."""

    weight: Floats
    bias: Floats

    def __call__(self, grid: Floats) -> Floats:
        centred = grid - grid.mean(2, keepdims=True)
        normed: Floats = centred / np.sqrt(centred.var(2, keepdims=True) + EPSILON)
        return normed * self.weight + self.bias


@dataclass(frozen=True, eq=False)
class UnifiedEmbedder:
    patch_size: int
    width: int
    pixel_norm: PixelNorm
    dense: Matrix
    dense_norm: LayerNorm
    positions: PositionTables
    position_norm: LayerNorm
    projector: Projector

    def encode(self, device: Device, tile: Floats) -> Encoding[Floats]:
        grid = patches(tile, self.patch_size)
        rows = beside(self.pixel_norm(grid), self.positions.of(grid))
        with device.step() as step:
            features = step.download(step.run(self._embed, step.upload(rows)))
        yield
        return self.projector(device, features)

    def _embed(self, ops: Ops, rows: Rows) -> Rows:
        pixels = 3 * self.patch_size**2
        x = ops.linear(ops.columns(rows, 0, pixels), self.dense)
        x = ops.layer_norm(x, self.dense_norm)
        x = ops.add(x, ops.columns(rows, pixels, pixels + self.width))
        return ops.layer_norm(x, self.position_norm)


def load_embedder(config: Config, weights: Weights, text_width: int) -> UnifiedEmbedder:
    patch_size = config["patch_size"] * config["pooling_kernel_size"]
    pixels = 3 * patch_size**2
    width = config["mm_embed_dim"]
    pixel_norm = PixelNorm(
        weights.floats(f"{MODULE}.patch_ln1", pixels) * DENSE_SCALE,
        weights.array(f"{MODULE}.patch_ln1.bias", pixels) * DENSE_SCALE,
    )
    dense_weight = weights.projection(f"{MODULE}.patch_dense", width, pixels).weight
    dense_bias = weights.array(f"{MODULE}.patch_dense.bias", width) * DENSE_SCALE
    tables = weights.array(f"{MODULE}.pos_embedding", config["mm_posemb_size"], 2, width)
    return UnifiedEmbedder(
        patch_size=patch_size,
        width=width,
        pixel_norm=pixel_norm,
        dense=weights.stack([Projection(dense_weight, dense_bias)]),
        dense_norm=weights.layer_norm(f"{MODULE}.patch_ln2", width, EPSILON * DENSE_SCALE**2),
        positions=PositionTables(tables[:, 0], tables[:, 1]),
        position_norm=weights.layer_norm(f"{MODULE}.pos_norm", width, EPSILON),
        projector=load_projector(weights, width, text_width, config["rms_norm_eps"]),
    )
