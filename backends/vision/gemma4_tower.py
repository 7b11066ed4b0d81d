"""Gemma 4's vision encoder, which takes a picture of any shape as one grid of patches."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from backends.checkpoint.config import Config
from backends.checkpoint.tensors import Chunk, joined
from backends.models.decoder import Mlp, SandwichLayer, SelfAttention
from backends.models.encoder import ACTIVATIONS, run_stages
from backends.models.weights import Projection, Weights
from backends.ops.protocol import Attention, Device, Heads, RmsNorm, Segment
from backends.ops.rope import Rope, build_rope
from backends.protocol import Encoding, Floats
from backends.vision.gemma4_clipped import ClippedLayer, ClippedMlp, NormedLinear, clipped_linears
from backends.vision.gemma4_processor import BUDGETS
from backends.vision.gemma4_rows import PositionTables, Projector, load_projector
from backends.vision.patch_rows import PatchEmbedding
from backends.vision.pixels import patches


@dataclass(frozen=True)
class Pooler:
    """It runs on the host, since the larger towers' values overflow float16 once scaled."""

    size: int
    bias: Floats
    scale: Floats

    def __call__(self, grid: Floats) -> Floats:
        lines, columns, width = grid.shape
        squares = grid.reshape(lines // self.size, self.size, columns // self.size, self.size, -1)
        pooled: Floats = squares.mean((1, 3)).reshape(-1, width) * width**0.5
        return (pooled - self.bias) * self.scale


@dataclass(frozen=True, eq=False)
class Gemma4Tower:
    embedding: PatchEmbedding
    positions: PositionTables
    layers: Sequence[SandwichLayer | ClippedLayer]
    pooler: Pooler
    projector: Projector

    def encode(self, device: Device, tile: Floats) -> Encoding[Floats]:
        grid = patches(2 * tile - 1, self.embedding.patch_size)
        lines, columns, _ = grid.shape
        line, column = np.divmod(np.arange(lines * columns, dtype=np.int32), columns)
        segments = [Segment.of_encoder(lines * columns, np.stack([column, line], 1))]
        x = yield from self.embedding.embed(device, grid, self.positions.of(grid), segments)
        for layer in self.layers:
            if isinstance(layer, ClippedLayer):
                x = yield from layer.run(device, x, segments)
            else:
                x = yield from run_stages(device, [layer], x, segments)
        with device.step() as step:
            hidden = step.download(x).reshape(lines, columns, -1)
        return self.projector(device, self.pooler(hidden))


class TowerLoader:
    def __init__(self, config: Config, weights: Weights) -> None:
        self._config = config
        self._weights = weights
        self._width: int = config["hidden_size"]
        self._heads = Heads(
            config["num_attention_heads"], config["num_key_value_heads"], config["head_dim"]
        )
        self._rope = _axial_rope(config["rope_theta"], self._heads.dim)
        self._activation = ACTIVATIONS[config["hidden_activation"]]

    def tower(self, text_width: int) -> Gemma4Tower:
        config = self._config
        weights = self._weights
        width = self._width
        embedder = "vision_tower.patch_embedder"
        pixels = 3 * config["patch_size"] ** 2
        projection = weights.matrix({f"{embedder}.input_proj": width}, pixels)
        tables = weights.array(
            f"{embedder}.position_embedding_table", 2, config["position_embedding_size"], width
        )
        longest_side = max(BUDGETS) * config["pooling_kernel_size"]
        load_layer = self._clipped_layer if config["use_clipped_linears"] else self._layer
        indices = range(config["num_hidden_layers"])
        return Gemma4Tower(
            embedding=PatchEmbedding(projection, config["patch_size"], width),
            positions=PositionTables(*tables[:, :longest_side].copy()),
            layers=[load_layer(f"vision_tower.encoder.layers.{index}") for index in indices],
            pooler=self._pooler(),
            projector=load_projector(weights, width, text_width, config["rms_norm_eps"]),
        )

    def _layer(self, layer: str) -> SandwichLayer:
        qkv, output, gate_up, down = (
            self._weights.stack(list(group.values())) for group in self._projections(layer)
        )
        return SandwichLayer(
            attention_norm=self._norm(f"{layer}.input_layernorm"),
            attention=SelfAttention(qkv, self._attention(layer), output),
            post_attention_norm=self._norm(f"{layer}.post_attention_layernorm"),
            mlp_norm=self._norm(f"{layer}.pre_feedforward_layernorm"),
            mlp=Mlp(gate_up, down, self._activation),
            post_mlp_norm=self._norm(f"{layer}.post_feedforward_layernorm"),
        )

    def _clipped_layer(self, layer: str) -> ClippedLayer:
        qkv, (output,), gate_up, (down,) = (
            clipped_linears(self._weights, group) for group in self._projections(layer)
        )
        attention_norm = self._norm(f"{layer}.input_layernorm")
        return ClippedLayer(
            width=self._width,
            qkv=[NormedLinear(attention_norm, linear) for linear in qkv],
            attention=self._attention(layer),
            output=output,
            post_attention_norm=self._norm(f"{layer}.post_attention_layernorm"),
            mlp_norm=self._norm(f"{layer}.pre_feedforward_layernorm"),
            mlp=ClippedMlp(gate_up, down, self._activation),
            post_mlp_norm=self._norm(f"{layer}.post_feedforward_layernorm"),
        )

    def _projections(self, layer: str) -> list[dict[str, Projection]]:
        """By module, in four groups: Q, K and V; the output; the gate and up; down."""
        width = self._width
        dim = self._heads.dim
        queries = self._heads.query_heads * dim
        keys = self._heads.kv_heads * dim
        inner = self._config["intermediate_size"]

        def load(inputs: int, outputs: dict[str, int]) -> dict[str, Projection]:
            modules = {f"{layer}.{name}_proj": count for name, count in outputs.items()}
            return {m: self._weights.projection(m, count, inputs) for m, count in modules.items()}

        qkv = load(width, {"self_attn.q": queries, "self_attn.k": keys, "self_attn.v": keys})
        for module in (f"{layer}.self_attn.q_proj", f"{layer}.self_attn.k_proj"):
            qkv[module] = _in_rope_order(qkv[module], dim)
        return [
            qkv,
            load(queries, {"self_attn.o": width}),
            load(width, {"mlp.gate": inner, "mlp.up": inner}),
            load(inner, {"mlp.down": width}),
        ]

    def _attention(self, layer: str) -> Attention:
        weights = self._weights
        dim = self._heads.dim
        epsilon = self._config["rms_norm_eps"]
        order = _rope_order(dim, dim)
        query_weight = weights.floats(f"{layer}.self_attn.q_norm", dim)[order]
        key_weight = weights.floats(f"{layer}.self_attn.k_norm", dim)[order]
        return Attention(
            self._heads,
            scale=1.0,
            cache=None,
            causal=False,
            rope=self._rope,
            query_norm=weights.rms_norm(query_weight, epsilon),
            key_norm=weights.rms_norm(key_weight, epsilon),
            value_norm=weights.rms_norm(np.ones(dim, np.float32), epsilon),
        )

    def _norm(self, module: str) -> RmsNorm:
        weight = self._weights.floats(module, self._width)
        return self._weights.rms_norm(weight, self._config["rms_norm_eps"])

    def _pooler(self) -> Pooler:
        size = self._config["pooling_kernel_size"]
        if not self._config["standardize"]:
            return Pooler(size, np.zeros(1, np.float32), np.ones(1, np.float32))
        bias = self._weights.array("vision_tower.std_bias", self._width)
        return Pooler(size, bias, self._weights.array("vision_tower.std_scale", self._width))


def _axial_rope(theta: float, dim: int) -> Rope:
    """The first half of the pairs turns with a patch's column, and the second with its line."""
    settings = {"rope_type": "default", "rope_theta": theta, "partial_rotary_factor": 0.5}
    frequencies = build_rope(settings, dim).frequencies
    return Rope(np.tile(frequencies, 2), axes=np.repeat(np.arange(2), len(frequencies)))


def _rope_order(count: int, dim: int) -> NDArray[np.intp]:
    """Gemma pairs elements within each half of a head, and `Rope` pairs them across the halves.

    So the middle quarters change places, in queries and keys alike, which keeps their products.
    """
    return np.arange(count).reshape(-1, 2, 2, dim // 4).swapaxes(1, 2).ravel()


def _in_rope_order(projection: Projection, dim: int) -> Projection:
    order = _rope_order(projection.weight.shape[0], dim)

    def chunks() -> Iterator[Chunk]:
        yield joined(list(projection.weight.chunks()))[order]

    bias = None if projection.bias is None else projection.bias[order]
    return Projection(replace(projection.weight, chunks=chunks), bias)
