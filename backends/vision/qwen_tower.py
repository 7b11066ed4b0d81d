"""The tower of Qwen3-VL and Qwen3.5: a ViT over a whole picture of any shape.

Patches stay in reading order, and a merger gathers each square of them into one row.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import isqrt

import numpy as np

from backends.checkpoint.config import Config
from backends.models.decoder import Mlp
from backends.models.encoder import ACTIVATIONS, EncoderLayer, EncoderSpec, LayerNames, run_stages
from backends.models.registry import decoder_config
from backends.models.weights import Weights
from backends.ops.protocol import Device, LayerNorm, Ops, Rows, Segment, Stage
from backends.ops.rope import Rope, build_rope, rope_settings
from backends.protocol import Encoding, Floats, LoadError
from backends.vision.patch_rows import Norm, PatchEmbedding, Squares, float_matrix
from backends.vision.pixels import patches

EPSILON = 1e-6
CHANNELS = 3
LAYER_NAMES = LayerNames(
    attention_norm="norm1",
    qkv=["attn.qkv"],
    output="attn.proj",
    mlp_norm="norm2",
    up="mlp.linear_fc1",
    down="mlp.linear_fc2",
)
DEFAULTS = {
    "depth": 27,
    "hidden_size": 1152,
    "hidden_act": "gelu_pytorch_tanh",
    "intermediate_size": 4304,
    "num_heads": 16,
    "in_channels": CHANNELS,
    "patch_size": 16,
    "spatial_merge_size": 2,
    "temporal_patch_size": 2,
    "out_hidden_size": 3584,
    "num_position_embeddings": 2304,
    "deepstack_visual_indexes": [8, 16, 24],
}


@dataclass(frozen=True, eq=False)
class DeepStackMerger:
    """Unlike the last merger, it norms a square's patches after they are joined."""

    norm: LayerNorm
    mlp: Mlp

    def __call__(self, ops: Ops, x: Rows) -> Rows:
        return self.mlp(ops, ops.layer_norm(x, self.norm))


@dataclass(frozen=True, eq=False)
class QwenTower:
    merge_size: int
    position_table: Floats  # [side, side, width]
    embedding: PatchEmbedding
    layers: Sequence[EncoderLayer]
    deepstack: Mapping[int, DeepStackMerger]  # by the layer whose output it takes
    norm: Norm
    merger: Stage

    def encode(self, device: Device, tile: Floats) -> Encoding[Floats]:
        grid = patches(tile, self.embedding.patch_size)
        lines, columns, _ = grid.shape
        coordinates = np.indices((lines, columns), np.int32).reshape(2, -1).T
        segments = [Segment.of_encoder(lines * columns, coordinates)]
        positions = _resampled(self.position_table, lines, columns)
        x = yield from self.embedding.embed(device, grid, positions, segments)

        squares = Squares(lines, columns, self.merge_size)
        deepstack = []
        for index, layer in enumerate(self.layers):
            x = yield from run_stages(device, [layer], x, segments)
            if index in self.deepstack:
                deepstack.append(squares.merge(device, self.deepstack[index], x))
                yield
        x = yield from run_stages(device, [self.norm], x, segments)
        return np.concatenate([squares.merge(device, self.merger, x), *deepstack], 1)


def _resampled(table: Floats, lines: int, columns: int) -> Floats:
    """Bilinear, with the corners of the table on those of the picture."""
    return _stretched(_stretched(table, lines).swapaxes(0, 1), columns).swapaxes(0, 1)


def _stretched(table: Floats, count: int) -> Floats:
    """Along the first axis."""
    last = len(table) - 1
    places = np.linspace(0, last, count)
    below = places.astype(np.intp)
    above = np.minimum(below + 1, last)
    share = (places - below).astype(np.float32)[:, None, None]
    return np.asarray(table[below] * (1 - share) + table[above] * share, np.float32)


def tower_config(config: Config) -> Config:
    """The tower's settings, from the whole model's. It refuses those that it cannot run with."""
    tower = {**DEFAULTS, **config["vision_config"]}
    if config["model_type"] not in ("qwen3_vl", "qwen3_vl_moe"):
        tower["deepstack_visual_indexes"] = []
    rope_type = (tower.get("rope_parameters") or {}).get("rope_type", "axial")
    supported = {
        "hidden_act": tower["hidden_act"] in ACTIVATIONS,
        "in_channels": tower["in_channels"] == CHANNELS,
        "patch_size": isinstance(tower["patch_size"], int),
        "temporal_patch_size": isinstance(tower["temporal_patch_size"], int),
        "num_heads": tower["hidden_size"] % (4 * tower["num_heads"]) == 0,
        "rope_parameters": rope_type in ("axial", "default"),
    }
    for key, is_supported in supported.items():
        if not is_supported:
            raise LoadError(f"its vision tower has {key} {tower[key]}, which is not supported")
    if (rows := tower["out_hidden_size"]) != (width := decoder_config(config)["hidden_size"]):
        raise LoadError(f"its vision tower has out_hidden_size {rows}, and needs {width}")
    return tower


def build(config: Config, weights: Weights) -> QwenTower:
    tower = tower_config(config)
    width = tower["hidden_size"]
    joined = width * tower["spatial_merge_size"] ** 2
    spec = EncoderSpec(
        LAYER_NAMES,
        width,
        heads=tower["num_heads"],
        inner=tower["intermediate_size"],
        activation=ACTIVATIONS[tower["hidden_act"]],
        epsilon=EPSILON,
        norms_first=True,
        rope=_axial_rope(tower),
    )

    def mlp(module: str) -> Mlp:
        up = weights.matrix({f"{module}.linear_fc1": joined}, joined)
        down = weights.matrix({f"{module}.linear_fc2": tower["out_hidden_size"]}, joined)
        return Mlp(up, down, "gelu", gated=False)

    deepstack = {}
    for number, index in enumerate(tower["deepstack_visual_indexes"]):
        module = f"visual.deepstack_merger_list.{number}"
        norm = weights.layer_norm(f"{module}.norm", joined, EPSILON)
        deepstack[index] = DeepStackMerger(norm, mlp(module))

    entries = tower["num_position_embeddings"]
    side = isqrt(entries)
    table = weights.floats("visual.pos_embed", entries, width)[: side * side]
    return QwenTower(
        merge_size=tower["spatial_merge_size"],
        position_table=table.reshape(side, side, width),
        embedding=_patch_embedding(tower, weights),
        layers=[spec.load_layer(weights, f"visual.blocks.{i}") for i in range(tower["depth"])],
        deepstack=deepstack,
        norm=Norm(weights.layer_norm("visual.merger.norm", width, EPSILON)),
        merger=mlp("visual.merger"),
    )


def _axial_rope(tower: Config) -> Rope:
    """Half of the pairs turn by a patch's line, and half by its column."""
    settings = {**rope_settings(tower), "rope_type": "default"}
    half = build_rope(settings, tower["hidden_size"] // tower["num_heads"] // 2).frequencies
    return Rope(np.tile(half, 2), axes=np.repeat([0, 1], len(half)))


def _patch_embedding(tower: Config, weights: Weights) -> PatchEmbedding:
    """A picture is a video of equal frames, so the frames' kernels add up to one."""
    module = "visual.patch_embed.proj"
    width = tower["hidden_size"]
    size = tower["patch_size"]
    kernel = (tower["temporal_patch_size"], size, size)
    stored = weights.tensors.get(f"{module}.weight")
    if stored and stored.shape == (width, *kernel, CHANNELS):  # as MLX has it
        frames = weights.floats(module, width, *kernel, CHANNELS)
    else:
        frames = np.moveaxis(weights.floats(module, width, CHANNELS, *kernel), 1, -1)
    summed = frames.sum(1).reshape(width, -1)
    matrix = float_matrix(weights, summed, weights.array(f"{module}.bias", width))
    return PatchEmbedding(matrix, size, width)
