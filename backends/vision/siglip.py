"""SigLIP's vision transformer, the tower of SmolVLM and of Gemma 3. It sees one square tile."""

from collections.abc import Sequence
from dataclasses import dataclass

from backends.checkpoint.config import Config
from backends.checkpoint.tensors import Tensors
from backends.models.encoder import ACTIVATIONS, EncoderLayer, EncoderSpec, LayerNames, run_stages
from backends.models.weights import Weights
from backends.ops.protocol import Device, Segment, Stage
from backends.protocol import Encoding, Floats, LoadError
from backends.vision import mmproj
from backends.vision.patch_rows import Norm, PatchEmbedding, Squares, float_matrix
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
    width: int
    embedding: PatchEmbedding
    positions: Floats  # [side, side, width]
    layers: Sequence[EncoderLayer]
    norm: Norm

    def encode(self, device: Device, tile: Floats, group: int, project: Stage) -> Encoding[Floats]:
        """`project` gets a row for each square of `group` by `group` patches, side by side."""
        grid = patches(tile, self.embedding.patch_size)
        lines, columns, _ = grid.shape
        segments = [Segment.of_encoder(lines * columns)]
        x = yield from self.embedding.embed(device, grid, self.positions, segments)
        x = yield from run_stages(device, [*self.layers, self.norm], x, segments)
        return Squares(lines, columns, group).merge(device, project, x)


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
        width=width,
        embedding=_patch_embedding(weights, width, config["patch_size"]),
        positions=weights.floats(POSITIONS, side**2, width).reshape(side, side, width),
        layers=[spec.load_layer(weights, f"{LAYERS}.{index}") for index in indices],
        norm=Norm(weights.layer_norm(NORM, width, spec.epsilon)),
    )


def _patch_embedding(weights: Weights, width: int, size: int) -> PatchEmbedding:
    stored = weights.tensors.get(f"{PATCHES}.weight")
    if stored and stored.shape[1] != 3:  # MLX stores the channels last
        kernel = weights.floats(PATCHES, width, size, size, 3)
    else:
        kernel = weights.floats(PATCHES, width, 3, size, size).transpose(0, 2, 3, 1)
    bias = weights.array(f"{PATCHES}.bias", width)
    return PatchEmbedding(float_matrix(weights, kernel.reshape(width, -1), bias), size, width)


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
