"""Loads a decoder's parts from the config keys and tensor names that transformers uses."""

from collections.abc import Mapping, Sequence

from backends.checkpoint.config import Config
from backends.models.decoder import Block, Decoder, Layer, Mlp, PreNormLayer, SelfAttention
from backends.models.experts import SparseMlp, load_experts
from backends.models.mrope import with_axes
from backends.models.weights import Projection, Weights
from backends.ops.protocol import Activation, Attention, Heads, RmsNorm, Routing
from backends.ops.rope import ROPE_TYPES, Rope, build_rope, rope_settings

FULL = "full_attention"
SLIDING = "sliding_attention"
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


def rope_of_kind(config: Config, kind: str) -> Config:
    """For a config with settings for each kind of layer."""
    own = config["rope_parameters"].get(kind)
    return rope_settings({**config, "rope_scaling": None, "rope_parameters": own})


def sliding_window(config: Config, index: int) -> int | None:
    """The window of one layer, if it has one."""
    if not config.get("use_sliding_window", True):
        return None
    if kinds := config.get("layer_types"):
        slides = kinds[index] == SLIDING
    else:
        slides = index >= config.get("max_window_layers", 0)
    return config.get("sliding_window") if slides else None


class DecoderLoader:
    def __init__(
        self, config: Config, weights: Weights, *, norm_offset: float = 0.0, root: str = "model"
    ) -> None:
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
        self._root = root

    def layer_name(self, index: int) -> str:
        return f"{self._root}.layers.{index}"

    def rope(self) -> Rope:
        """Only a family that has M-RoPE has default sections."""
        settings = rope_settings(self._config)
        rope = build_rope(settings, self.heads.dim)
        if sections := self._config.get("default_mrope_section"):
            return with_axes(rope, settings, sections)
        return rope

    def decoder(self, layers: Sequence[Layer]) -> Decoder:
        vocab_size = self._config["vocab_size"]
        embedding = self._weights.matrix({"model.embed_tokens": vocab_size}, self.width)
        head = embedding
        # As in transformers, a head of its own counts even if the config calls it tied.
        if self._weights.has("lm_head") or not self._config.get("tie_word_embeddings", False):
            head = self._weights.matrix({"lm_head": vocab_size}, self.width)
        context = self._config["max_position_embeddings"]
        return Decoder(vocab_size, context, embedding, layers, self.norm("model.norm"), head)

    def layer(
        self, index: int, rope: Rope | None, window: int | None = None, scale: float | None = None
    ) -> PreNormLayer:
        attention = self.self_attention(index, rope, window, scale)
        return self.pre_norm_layer(index, attention, self.mlp(index))

    def pre_norm_layer(self, index: int, attention: Block, mlp: Block) -> PreNormLayer:
        return PreNormLayer(
            attention_norm=self.norm(f"{self.layer_name(index)}.input_layernorm"),
            attention=attention,
            mlp_norm=self.norm(f"{self.layer_name(index)}.post_attention_layernorm"),
            mlp=mlp,
        )

    def self_attention(
        self, index: int, rope: Rope | None, window: int | None = None, scale: float | None = None
    ) -> SelfAttention:
        module = f"{self.layer_name(index)}.self_attn"
        queries = self.heads.query_heads * self.heads.dim
        keys = self.heads.kv_heads * self.heads.dim
        qkv = {f"{module}.q_proj": queries, f"{module}.k_proj": keys, f"{module}.v_proj": keys}
        if self._weights.has(f"{module}.qkv_proj"):
            qkv = {f"{module}.qkv_proj": queries + 2 * keys}
        return SelfAttention(
            qkv=self._weights.matrix(qkv, self.width),
            attention=self.attention(module, rope, window, scale),
            output=self._weights.matrix({f"{module}.o_proj": self.width}, queries),
        )

    def qkv(self, module: str, *, wanted: str = "qkv", queries: int = 0) -> list[Projection]:
        """Each by itself, even if the file has them fused."""
        keys = self.heads.kv_heads * self.heads.dim
        outputs = {"q": queries or self.heads.query_heads * self.heads.dim, "k": keys, "v": keys}
        if not self._weights.has(f"{module}.qkv_proj"):
            take = self._weights.projection
            return [take(f"{module}.{part}_proj", outputs[part], self.width) for part in wanted]
        fused = self._weights.projection(f"{module}.qkv_proj", sum(outputs.values()), self.width)
        parts = dict(zip(outputs, fused.split(*outputs.values()), strict=True))
        return [parts[part] for part in wanted]

    def attention(
        self, module: str, rope: Rope | None, window: int | None = None, scale: float | None = None
    ) -> Attention:
        """The tensors say whether Q and K have norms."""
        query_norm = key_norm = None
        if self._weights.has(f"{module}.q_norm"):
            query_norm = self.norm(f"{module}.q_norm", self.heads.dim)
            key_norm = self.norm(f"{module}.k_norm", self.heads.dim)
        return self._weights.causal_attention(
            self.heads,
            self.heads.dim**-0.5 if scale is None else scale,
            window=window,
            rope=rope,
            query_norm=query_norm,
            key_norm=key_norm,
        )

    def mlp(self, index: int) -> Mlp:
        return self.gated_mlp(f"{self.layer_name(index)}.mlp", self._config["intermediate_size"])

    def gated_mlp(self, module: str, inner: int) -> Mlp:
        gate_up = {f"{module}.gate_proj": inner, f"{module}.up_proj": inner}
        if self._weights.has(f"{module}.gate_up_proj"):
            gate_up = {f"{module}.gate_up_proj": 2 * inner}
        return Mlp(
            up=self._weights.matrix(gate_up, self.width),
            down=self._weights.matrix({f"{module}.down_proj": self.width}, inner),
            activation=self._activation(),
        )

    def routing(self) -> Routing:
        experts = self._config.get("num_local_experts") or self._config["num_experts"]
        return Routing(experts, self._config["num_experts_per_tok"])

    def sparse_mlp(self, index: int, routing: Routing) -> SparseMlp:
        module = f"{self.layer_name(index)}.mlp"
        experts = load_experts(
            self._weights,
            f"{module}.experts",
            routing,
            self._activation(),
            width=self.width,
            inner=self._config["moe_intermediate_size"],
        )
        router = self._weights.matrix({f"{module}.gate": routing.experts}, self.width)
        return SparseMlp(router, experts)

    def norm(self, module: str, width: int | None = None) -> RmsNorm:
        weight = self._weights.floats(module, width or self.width) + self._norm_offset
        return self._weights.rms_norm(weight, self._config.get("rms_norm_eps", 1e-6))

    def _activation(self) -> Activation:
        return ACTIVATIONS[self._config.get("hidden_act", "silu")]
