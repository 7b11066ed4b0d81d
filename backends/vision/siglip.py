"""SigLIP's vision transformer, the tower of SmolVLM and of Gemma 3. It sees one square tile."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from backends.checkpoint.config import Config
from backends.checkpoint.tensors import Tensor, Tensors
from backends.models.encoder import ACTIVATIONS, EncoderLayer, EncoderSpec, LayerNames, run_stages
from backends.models.weights import Projection, Weights
from backends.ops.protocol import Device, LayerNorm, Matrix, Ops, Rows, Segment, Stage
from backends.protocol import Encoding, Floats, LoadError
from backends.vision import mmproj
from backends.vision.pixels import patches

PATCHES = "vision_model.embeddings.patch_embedding"
POSITIONS = "vision_model.embeddings.position_embedding"
LAYERS = "vision_model.encoder.layers"
NORM = "vision_model.post_layernorm"
NAMES = LayerNames(
    attention_norm="layer_norm1",
    qkv=("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"),
    output="self_attn.out_proj",
    mlp_norm="layer_norm2",
    up="mlp.fc1",
    down="mlp.fc2",
)
DEFAULTS = {
    "hidden_size": 768,
    "intermediate_size": 3072,
    "num_hidden_layers": 12,
    "num_attention_heads": 12,
    "image_size": 224,
    "patch_size": 16,
    "hidden_act": "gelu_pytorch_tanh",
    "layer_norm_eps": 1e-6,
}
MMPROJ_NAMES = {"v.patch_embd": PATCHES, "v.position_embd": POSITIONS, "v.post_ln": NORM}
MMPROJ_LAYER_NAMES = {
    "ln1": NAMES.attention_norm,
    "attn_q": NAMES.qkv[0],
    "attn_k": NAMES.qkv[1],
    "attn_v": NAMES.qkv[2],
    "attn_out": NAMES.output,
    "ln2": NAMES.mlp_norm,
    "ffn_up": NAMES.up,
    "ffn_down": NAMES.down,
}


@dataclass(frozen=True, eq=False)
class Siglip:
    patch_size: int
    side: int  # patches along a tile's edge
    width: int
    patch_embedding: Matrix
    positions: Floats
    layers: Sequence[EncoderLayer]
    norm: LayerNorm

    def encode(self, device: Device, tile: Floats, group: int, project: Stage) -> Encoding[Floats]:
        """`project` gets a row for each square of `group` by `group` patches, side by side."""
        pixels = patches(tile, self.patch_size).reshape(self.side**2, -1)
        segments = [Segment.of_encoder(len(pixels))]
        with device.step() as step:
            x = step.upload(np.concatenate([self.positions, pixels], 1))
            x = step.run(self._embed, x, segments)
            step.wait(x)
        x = yield from run_stages(device, self.layers, x, segments)

        members = _members_of_squares(self.side, group)
        with device.step() as step:
            x = step.run(self._normed, x, segments)
            x = step.join([step.take(x, rows) for rows in members])
            return step.download(step.run(project, x, [Segment.of_encoder(len(members[0]))]))

    def _embed(self, ops: Ops, x: Rows) -> Rows:
        positions = ops.columns(x, 0, self.width)
        pixels = ops.columns(x, self.width, self.width + 3 * self.patch_size**2)
        return ops.linear(pixels, self.patch_embedding, residual=positions)

    def _normed(self, ops: Ops, x: Rows) -> Rows:
        return ops.layer_norm(x, self.norm)


def check_supported(config: Config) -> None:
    if config["hidden_act"] not in ACTIVATIONS:
        raise LoadError(f"its vision tower's activation, {config['hidden_act']}, is not supported")


def patches_per_side(config: Config) -> int:
    return int(config["image_size"] // config["patch_size"])


def load_siglip(config: Config, weights: Weights) -> Siglip:
    width = config["hidden_size"]
    side = patches_per_side(config)
    spec = EncoderSpec(
        names=NAMES,
        width=width,
        heads=config["num_attention_heads"],
        inner=config["intermediate_size"],
        activation=ACTIVATIONS[config["hidden_act"]],
        epsilon=config["layer_norm_eps"],
        norms_first=True,
    )
    indices = range(config["num_hidden_layers"])
    return Siglip(
        patch_size=config["patch_size"],
        side=side,
        width=width,
        patch_embedding=_patch_embedding(weights, width, config["patch_size"]),
        positions=weights.floats(POSITIONS, side**2, width),
        layers=[spec.load_layer(weights, f"{LAYERS}.{index}") for index in indices],
        norm=weights.layer_norm(NORM, width, spec.epsilon),
    )


def float_matrix(weights: Weights, values: Floats, bias: Floats | None = None) -> Matrix:
    tensor = Tensor(values.shape, "float32", lambda: iter([np.ascontiguousarray(values)]))
    return weights.stack([Projection(tensor, bias)])


def _patch_embedding(weights: Weights, width: int, size: int) -> Matrix:
    """A convolution whose windows do not overlap is a product with each patch's pixels."""
    stored = weights.tensors.get(f"{PATCHES}.weight")
    if stored and stored.shape[1] != 3:  # MLX stores the channels last
        kernel = weights.floats(PATCHES, width, size, size, 3)
    else:
        kernel = weights.floats(PATCHES, width, 3, size, size).transpose(0, 2, 3, 1)
    bias = weights.array(f"{PATCHES}.bias", width)
    return float_matrix(weights, kernel.reshape(width, -1), bias)


def _members_of_squares(side: int, group: int) -> list[list[int]]:
    """For each place within a square, the row that each square has there."""
    squares = side // group
    grid = np.arange(side * side).reshape(side, side)[: squares * group, : squares * group]
    by_place = grid.reshape(squares, group, squares, group).transpose(1, 3, 0, 2)
    members: list[list[int]] = by_place.reshape(group**2, -1).tolist()
    return members


def convert_mmproj(
    metadata: Config, tensors: Tensors, projector_names: dict[str, str]
) -> tuple[Config, Tensors]:
    """The `vision_config`, and the tensors."""
    config = mmproj.vision_config(metadata)
    layer_names = MMPROJ_LAYER_NAMES
    outputs, inputs = tensors["v.blk.0.ffn_up.weight"].shape
    if outputs < inputs:  # earlier converters gave each of the two the other's name
        layer_names = layer_names | {"ffn_up": NAMES.down, "ffn_down": NAMES.up}
    config["intermediate_size"] = max(outputs, inputs)
    return config, mmproj.renamed(tensors, MMPROJ_NAMES | projector_names, LAYERS, layer_names)
