"""Loads a decoder's parts from the config keys and tensor names that transformers uses."""

from collections.abc import Mapping, Sequence

from backends.checkpoint.config import Config
from backends.models.decoder import Decoder, Layer, Mlp, PreNormLayer, SelfAttention
from backends.models.weights import Weights
from backends.ops.protocol import Activation, Heads, RmsNorm
from backends.ops.rope import ROPE_TYPES, Rope, build_rope, rope_settings

ACTIVATIONS: Mapping[str, Activation] = {
    "silu": "silu",
    "swish": "silu",
    "relu": "relu",
    "gelu_new": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
}


def has_supported_activation_and_rope(config: Config) -> bool:
    known_activation = config.get("hidden_act", "silu") in ACTIVATIONS
    return known_activation and rope_settings(config)["rope_type"] in ROPE_TYPES


def sliding_window(config: Config, index: int) -> int | None:
    """The window of one layer, if it has one."""
    if not config.get("use_sliding_window", True):
        return None
    if kinds := config.get("layer_types"):
        slides = kinds[index] == "sliding_attention"
    else:
        slides = index >= config.get("max_window_layers", 0)
    return config.get("sliding_window") if slides else None


class DecoderLoader:
    def __init__(self, config: Config, weights: Weights, *, norm_offset: float = 0.0) -> None:
        self.indices = range(config["num_hidden_layers"])
        self.width: int = config["hidden_size"]
        queries = config["num_attention_heads"]
        self.heads = Heads(
            query_heads=queries,
            kv_heads=config.get("num_key_value_heads") or queries,
            dim=config.get("head_dim") or self.width // queries,
        )
        self._config = config
        self._weights = weights
        self._norm_offset = norm_offset

    def rope(self) -> Rope:
        return build_rope(rope_settings(self._config), self.heads.dim)

    def decoder(self, layers: Sequence[Layer]) -> Decoder:
        vocab_size = self._config["vocab_size"]
        embedding = self._weights.matrix({"model.embed_tokens": vocab_size}, self.width)
        head = embedding
        if not self._config.get("tie_word_embeddings", False):
            head = self._weights.matrix({"lm_head": vocab_size}, self.width)
        context = self._config["max_position_embeddings"]
        return Decoder(vocab_size, context, embedding, layers, self.norm("model.norm"), head)

    def layer(
        self, index: int, rope: Rope | None, window: int | None = None, scale: float | None = None
    ) -> PreNormLayer:
        return PreNormLayer(
            attention_norm=self.norm(f"model.layers.{index}.input_layernorm"),
            attention=self.self_attention(index, rope, window, scale),
            mlp_norm=self.norm(f"model.layers.{index}.post_attention_layernorm"),
            mlp=self.mlp(index),
        )

    def self_attention(
        self, index: int, rope: Rope | None, window: int | None, scale: float | None
    ) -> SelfAttention:
        """The tensors say whether Q, K and V are fused, and whether Q and K have norms."""
        module = f"model.layers.{index}.self_attn"
        heads = self.heads
        queries = heads.query_heads * heads.dim
        keys = heads.kv_heads * heads.dim
        qkv = {f"{module}.q_proj": queries, f"{module}.k_proj": keys, f"{module}.v_proj": keys}
        if self._weights.has(f"{module}.qkv_proj"):
            qkv = {f"{module}.qkv_proj": queries + 2 * keys}

        query_norm = key_norm = None
        if self._weights.has(f"{module}.q_norm"):
            query_norm = self.norm(f"{module}.q_norm", heads.dim)
            key_norm = self.norm(f"{module}.k_norm", heads.dim)
        attention = self._weights.causal_attention(
            heads,
            heads.dim**-0.5 if scale is None else scale,
            window=window,
            rope=rope,
            query_norm=query_norm,
            key_norm=key_norm,
        )
        return SelfAttention(
            qkv=self._weights.matrix(qkv, self.width),
            attention=attention,
            output=self._weights.matrix({f"{module}.o_proj": self.width}, queries),
        )

    def mlp(self, index: int) -> Mlp:
        module = f"model.layers.{index}.mlp"
        inner = self._config["intermediate_size"]
        gate_up = {f"{module}.gate_proj": inner, f"{module}.up_proj": inner}
        if self._weights.has(f"{module}.gate_up_proj"):
            gate_up = {f"{module}.gate_up_proj": 2 * inner}
        return Mlp(
            up=self._weights.matrix(gate_up, self.width),
            down=self._weights.matrix({f"{module}.down_proj": self.width}, inner),
            activation=ACTIVATIONS[self._config.get("hidden_act", "silu")],
        )

    def norm(self, module: str, width: int | None = None) -> RmsNorm:
        weight = self._weights.floats(module, width or self.width) + self._norm_offset
        return self._weights.rms_norm(weight, self._config.get("rms_norm_eps", 1e-6))
