"""T5, mT5, Flan-T5, UL2 and MADLAD-400.

The prompt is the encoder's source. The tokens that are fed are the decoder's: its start id, then
the reply.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from backends.checkpoint.config import Config
from backends.checkpoint.tensors import Tensors
from backends.models.decoder import Mlp, PreNormLayer, SelfAttention
from backends.models.decoder_loader import ACTIVATIONS
from backends.models.family import Family, GgufFormat
from backends.models.weights import Weights
from backends.ops.protocol import Attention, Heads, Matrix, Ops, RmsNorm, Rows, Vector

EMBEDDINGS = ("shared", "encoder.embed_tokens", "decoder.embed_tokens")  # one table, many names
UNUSED_CROSS_BIAS = "decoder.block.0.layer.1.EncDecAttention.relative_attention_bias"
GGUF_TOP_NAMES = {
    "token_embd": "shared",
    "output": "lm_head",
    "enc.output_norm": "encoder.final_layer_norm",
    "dec.output_norm": "decoder.final_layer_norm",
}
GGUF_LAYER_NAMES = {
    "attn_norm": "0.layer_norm",
    "attn_rel_b": "0.SelfAttention.relative_attention_bias",
    **{f"attn_{part}": f"0.SelfAttention.{part}" for part in "qkvo"},
    "cross_attn_norm": "1.layer_norm",
    "cross_attn_rel_b": "1.EncDecAttention.relative_attention_bias",
    **{f"cross_attn_{part}": f"1.EncDecAttention.{part}" for part in "qkvo"},
    "ffn_norm": "{mlp}.layer_norm",
    "ffn_gate": "{mlp}.DenseReluDense.wi_0",
    "ffn_up": "{mlp}.DenseReluDense.{up}",
    "ffn_down": "{mlp}.DenseReluDense.wo",
}


@dataclass(frozen=True)
class CrossAttention:
    query: Matrix
    key_value: Matrix  # of the encoder's output
    attention: Attention
    output: Matrix

    def __call__(self, ops: Ops, x: Rows, residual: Rows) -> Rows:
        x = ops.linear(x, self.query)
        x = ops.cross_attention(x, self.attention)
        return ops.linear(x, self.output, residual=residual)


@dataclass(frozen=True)
class DecoderLayer:
    attention_norm: RmsNorm
    attention: SelfAttention
    cross_norm: RmsNorm
    cross: CrossAttention
    mlp_norm: RmsNorm
    mlp: Mlp

    def __call__(self, ops: Ops, x: Rows) -> Rows:
        x = self.attention(ops, ops.rms_norm(x, self.attention_norm), residual=x)
        x = self.cross(ops, ops.rms_norm(x, self.cross_norm), residual=x)
        return self.mlp(ops, ops.rms_norm(x, self.mlp_norm), residual=x)


@dataclass(frozen=True, eq=False)
class T5:
    vocab_size: int
    context_length: int
    decoder_start: int
    embedding: Matrix
    encoder_layers: Sequence[PreNormLayer]
    encoder_norm: RmsNorm
    decoder_layers: Sequence[DecoderLayer]
    decoder_norm: RmsNorm
    head: Matrix
    tail: None = None

    @property
    def embeddings(self) -> list[Matrix]:
        return [self.embedding]

    def encode(self, ops: Ops, x: Rows) -> Rows:
        for encoder_layer in self.encoder_layers:
            x = encoder_layer(ops, x)
        x = ops.rms_norm(x, self.encoder_norm)
        for layer in self.decoder_layers:
            ops.write_kv(ops.linear(x, layer.cross.key_value), layer.cross.attention)
        return x

    def forward(self, ops: Ops, x: Rows) -> Rows:
        for layer in self.decoder_layers:
            x = layer(ops, x)
        return x

    def logits(self, ops: Ops, x: Rows) -> Rows:
        return ops.linear(ops.rms_norm(x, self.decoder_norm), self.head)


class T5Loader:
    def __init__(self, config: Config, weights: Weights) -> None:
        self._config = config
        self._weights = weights
        self._width: int = config["d_model"]
        self._heads = Heads(config["num_heads"], config["num_heads"], config["d_kv"])
        self._inner = self._heads.query_heads * self._heads.dim
        self._encoder_bias = self._position_bias("encoder", causal=False)
        self._decoder_bias = self._position_bias("decoder", causal=True)

    def model(self) -> T5:
        config = self._config
        tied = config["tie_word_embeddings"]
        embedding = self._table(next(filter(self._weights.has, EMBEDDINGS), "shared"))
        self._weights.skip(*EMBEDDINGS, UNUSED_CROSS_BIAS)
        head = self._table("lm_head") if self._weights.has("lm_head") or not tied else embedding
        scaled = config["model_type"] == "t5" and config.get("scale_decoder_outputs", tied)
        output_scale = self._width**-0.5 if scaled else 1.0
        decoder_layers = config.get("num_decoder_layers") or config["num_layers"]
        return T5(
            vocab_size=config["vocab_size"],
            context_length=config["n_positions"],
            decoder_start=config.get("decoder_start_token_id") or 0,
            embedding=embedding,
            encoder_layers=[self._encoder_layer(index) for index in range(config["num_layers"])],
            encoder_norm=self._norm("encoder.final_layer_norm"),
            decoder_layers=[self._decoder_layer(index) for index in range(decoder_layers)],
            decoder_norm=self._norm("decoder.final_layer_norm", output_scale),
            head=head,
        )

    def _encoder_layer(self, index: int) -> PreNormLayer:
        module = f"encoder.block.{index}.layer"
        attention = Attention(self._heads, 1.0, None, False, position_bias=self._encoder_bias)
        return PreNormLayer(
            attention_norm=self._norm(f"{module}.0.layer_norm"),
            attention=self._self_attention(f"{module}.0.SelfAttention", attention),
            mlp_norm=self._norm(f"{module}.1.layer_norm"),
            mlp=self._mlp(f"{module}.1.DenseReluDense"),
        )

    def _decoder_layer(self, index: int) -> DecoderLayer:
        module = f"decoder.block.{index}.layer"
        bias = self._decoder_bias
        attention = self._weights.causal_attention(self._heads, 1.0, position_bias=bias)
        return DecoderLayer(
            attention_norm=self._norm(f"{module}.0.layer_norm"),
            attention=self._self_attention(f"{module}.0.SelfAttention", attention),
            cross_norm=self._norm(f"{module}.1.layer_norm"),
            cross=self._cross_attention(f"{module}.1.EncDecAttention"),
            mlp_norm=self._norm(f"{module}.2.layer_norm"),
            mlp=self._mlp(f"{module}.2.DenseReluDense"),
        )

    def _self_attention(self, module: str, attention: Attention) -> SelfAttention:
        return SelfAttention(self._projections(module, "qkv"), attention, self._output(module))

    def _cross_attention(self, module: str) -> CrossAttention:
        return CrossAttention(
            query=self._projections(module, "q"),
            key_value=self._projections(module, "kv"),
            attention=self._weights.cross_attention(self._heads, 1.0),
            output=self._output(module),
        )

    def _projections(self, module: str, parts: str) -> Matrix:
        outputs = {f"{module}.{part}": self._inner for part in parts}
        return self._weights.matrix(outputs, self._width)

    def _output(self, module: str) -> Matrix:
        return self._weights.matrix({f"{module}.o": self._width}, self._inner)

    def _mlp(self, module: str) -> Mlp:
        inner = self._config["d_ff"]
        gated = _feed_forward(self._config).startswith("gated-")
        parts = ["wi_0", "wi_1"] if gated else ["wi"]
        return Mlp(
            up=self._weights.matrix({f"{module}.{part}": inner for part in parts}, self._width),
            down=self._weights.matrix({f"{module}.wo": self._width}, inner, has_outliers=True),
            activation=ACTIVATIONS[_activation(self._config)],
            gated=gated,
        )

    def _table(self, module: str) -> Matrix:
        outputs = {module: self._config["vocab_size"]}
        return self._weights.matrix(outputs, self._width, has_outliers=True)

    def _norm(self, module: str, scale: float = 1.0) -> RmsNorm:
        weight = self._weights.floats(module, self._width) * scale
        return self._weights.rms_norm(weight, self._config["layer_norm_epsilon"])

    def _position_bias(self, stack: str, *, causal: bool) -> Vector:
        buckets = self._config["relative_attention_num_buckets"]
        reach = self._config["relative_attention_max_distance"]
        module = f"{stack}.block.0.layer.0.SelfAttention.relative_attention_bias"
        table = self._weights.floats(module, buckets, self._heads.query_heads)
        return self._weights.vector(table[_distance_buckets(buckets, reach, causal=causal)].T)


def _feed_forward(config: Config) -> str:
    default = "gated-gelu" if config["model_type"] == "mt5" else "relu"
    return str(config.get("feed_forward_proj", default))


def _activation(config: Config) -> str:
    kind = _feed_forward(config)
    named = "gelu_new" if kind == "gated-gelu" else kind.removeprefix("gated-")
    return str(config.get("dense_act_fn", named))


def _distance_buckets(buckets: int, reach: int, *, causal: bool) -> NDArray[np.intp]:
    """The bucket of each key position minus query position, from -reach to reach.

    Near distances have a bucket each, and far ones share buckets that widen geometrically.
    """
    signed = np.arange(-reach, reach + 1)
    distance = np.abs(signed)
    each_way = buckets if causal else buckets // 2
    near = each_way // 2
    # In float32, as in training: some distances fall right on a bucket's edge.
    growth = np.log(np.maximum(distance, 1).astype(np.float32) / near) / math.log(reach / near)
    far = np.minimum(near + (growth * (each_way - near)).astype(np.intp), each_way - 1)
    ahead = (0 if causal else each_way) * (signed > 0)
    return np.asarray(np.where(distance < near, distance, far) + ahead, np.intp)


def convert_gguf(metadata: Config, tensors: Tensors) -> tuple[Config, Tensors]:
    """For llama.cpp's files. candle's have transformers' names, and no metadata."""
    gated = "enc.blk.0.ffn_gate.weight" in tensors
    config = {
        "is_encoder_decoder": True,
        "n_positions": metadata["context_length"],
        "d_model": metadata["embedding_length"],
        "d_ff": metadata["feed_forward_length"],
        "d_kv": metadata["attention.key_length"],
        "num_heads": metadata["attention.head_count"],
        "num_layers": metadata["block_count"],
        "num_decoder_layers": metadata.get("decoder_block_count"),
        "relative_attention_num_buckets": metadata["attention.relative_buckets_count"],
        "layer_norm_epsilon": metadata["attention.layer_norm_rms_epsilon"],
        "feed_forward_proj": "gated-gelu" if gated else "relu",
        "decoder_start_token_id": metadata.get("decoder_start_token_id", 0),
    }
    renamed = {_from_gguf_name(name, gated=gated): tensor for name, tensor in tensors.items()}
    return config, Tensors(renamed)


def _from_gguf_name(name: str, *, gated: bool) -> str:
    module, _, suffix = name.rpartition(".")
    layer = re.fullmatch(r"(enc|dec)\.blk\.(\d+)\.(\w+)", module)
    if not layer or layer[3] not in GGUF_LAYER_NAMES:
        return f"{GGUF_TOP_NAMES.get(module, module)}.{suffix}"
    stack, mlp = ("encoder", 1) if layer[1] == "enc" else ("decoder", 2)
    part = GGUF_LAYER_NAMES[layer[3]].format(mlp=mlp, up="wi_1" if gated else "wi")
    return f"{stack}.block.{layer[2]}.layer.{part}.{suffix}"


FAMILY = Family(
    model_type="t5",
    build=lambda config, weights: T5Loader(config, weights).model(),
    supports=lambda config: _activation(config) in ACTIVATIONS,
    defaults={
        "n_positions": 512,
        "layer_norm_epsilon": 1e-6,
        "relative_attention_num_buckets": 32,
        "relative_attention_max_distance": 128,
        "tie_word_embeddings": True,
    },
    gguf=GgufFormat("t5", convert_gguf),
    overflows_float16=True,
)

MULTILINGUAL_FAMILY = replace(FAMILY, model_type="mt5", gguf=None)
