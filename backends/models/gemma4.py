"""Gemma 4's text model: dense, with experts, or with an input for each layer (E2B and E4B).

Sliding and full layers differ in their heads and their RoPE.
"""

from dataclasses import replace

import numpy as np

from backends.checkpoint.config import Config
from backends.models.decoder import SandwichLayer, SelfAttention
from backends.models.decoder_loader import ACTIVATIONS, FULL, SLIDING, DecoderLoader, rope_of_kind
from backends.models.experts import are_aligned, load_experts
from backends.models.family import Family, GgufFormat
from backends.models.gemma4_gguf import convert_gguf
from backends.models.gemma4_layers import (
    DenseAndSparseMlp,
    Gemma4,
    Gemma4Layer,
    InputGate,
    LayerInputs,
    Stack,
)
from backends.models.weights import Weights
from backends.ops.protocol import Attention, Routing
from backends.ops.rope import ROPE_TYPES, Rope, build_rope
from backends.protocol import LoadError

LAYERS_TO_A_FULL_ONE = 6


class Gemma4Loader:
    def __init__(self, config: Config, weights: Weights) -> None:
        self._config = {**config, "hidden_act": config["hidden_activation"]}
        self._weights = weights
        self._load = DecoderLoader(self._config, weights)
        self._width = self._load.width
        self._input_width: int = config["hidden_size_per_layer_input"] or 0
        self._first_reader = config["num_hidden_layers"] - config["num_kv_shared_layers"]
        self._ropes: dict[tuple[str, int], Rope] = {}
        self._last_writer: dict[str, Attention] = {}  # of each kind of layer

    def model(self) -> Gemma4:
        config = self._config
        indices = self._load.indices
        ends = replace(self._load.decoder([]), logit_softcap=config.get("final_logit_softcapping"))
        embeddings = [ends.embedding]
        if self._input_width:
            table = {"model.embed_tokens_per_layer": config["vocab_size_per_layer_input"]}
            embeddings.append(self._weights.matrix(table, len(indices) * self._input_width))
        readers = indices[self._first_reader :]
        return Gemma4(
            vocab_size=ends.vocab_size,
            context_length=ends.context_length,
            width=self._width,
            embeddings=embeddings,
            embedded_width=self._width + len(indices) * self._input_width,
            writers=self._stack(indices[: self._first_reader]),
            readers=self._stack(readers) if readers else None,
            logits=ends.logits,
        )

    def _stack(self, indices: range) -> Stack:
        inputs = self._layer_inputs(indices) if self._input_width else None
        return Stack([self._layer(index) for index in indices], inputs)

    def _layer_inputs(self, indices: range) -> LayerInputs:
        """The sum of the two parts is divided by the root of 2. Here each part is."""
        width = self._input_width
        owners = np.repeat(self._load.indices, width)
        projection = self._weights.projection(
            "model.per_layer_model_projection", len(owners), self._width
        )
        weight = self._weights.floats("model.per_layer_projection_norm", width) * 2**-0.5
        # The projection is to be scaled down before the norm, which only the epsilon notices.
        epsilon = self._config["rms_norm_eps"] * self._width
        start = self._width + indices.start * width
        return LayerInputs(
            projection=self._weights.stack([projection.rows(np.isin(owners, indices))]),
            norm=self._weights.rms_norm(weight, epsilon),
            table_columns=range(start, start + len(indices) * width),
            table_scale=(width / 2) ** 0.5,
            width=width,
        )

    def _layer(self, index: int) -> Gemma4Layer:
        module = f"model.layers.{index}"
        load = DecoderLoader(self._layer_config(index), self._weights)
        has_experts = self._config["enable_moe_block"]
        base = SandwichLayer(
            attention_norm=load.norm(f"{module}.input_layernorm"),
            attention=self._attention(load, index),
            post_attention_norm=load.norm(f"{module}.post_attention_layernorm"),
            mlp_norm=None if has_experts else load.norm(f"{module}.pre_feedforward_layernorm"),
            mlp=self._dense_and_sparse(load, index) if has_experts else load.mlp(index),
            post_mlp_norm=load.norm(f"{module}.post_feedforward_layernorm"),
        )
        scalar = 1.0
        if self._weights.has(f"{module}.layer_scalar"):
            scalar = self._weights.floats(f"{module}.layer_scalar", 1).item()
        return Gemma4Layer(base, self._input_gate(module) if self._input_width else None, scalar)

    def _layer_config(self, index: int) -> Config:
        config = dict(self._config)
        if (overrides := config.get("per_layer_config")) is not None:
            config |= {int(key): own for key, own in overrides.items()}.get(index, {})
        elif self._kind(index) == FULL:
            config["head_dim"] = config["global_head_dim"]
            if config["attention_k_eq_v"] and config.get("num_global_key_value_heads"):
                config["num_key_value_heads"] = config["num_global_key_value_heads"]
        if config["use_double_wide_mlp"] and index >= self._first_reader:
            config["intermediate_size"] *= 2
        return config

    def _kind(self, index: int) -> str:
        if index == self._load.indices[-1]:
            return FULL
        if kinds := self._config.get("layer_types"):
            return str(kinds[index])
        return SLIDING if (index + 1) % LAYERS_TO_A_FULL_ONE else FULL

    def _attention(self, load: DecoderLoader, index: int) -> SelfAttention:
        module = f"model.layers.{index}.self_attn"
        kind = self._kind(index)
        queries = load.heads.query_heads * load.heads.dim
        output = self._weights.matrix({f"{module}.o_proj": self._width}, queries)
        if index >= self._first_reader:
            self._weights.skip(f"{module}.k_proj", f"{module}.v_proj", f"{module}.k_norm")
            projection = self._weights.stack(load.qkv(module, wanted="q"))
            return SelfAttention(projection, self._reader(load, module, kind), output)

        values_are_keys = self._config["attention_k_eq_v"] and kind == FULL
        projection = self._weights.stack(
            load.qkv(module, wanted="qkk" if values_are_keys else "qkv")
        )
        window = self._config["sliding_window"] if kind == SLIDING else None
        attention = load.attention(module, self._rope(kind, load.heads.dim), window, scale=1.0)
        ones = np.ones(load.heads.dim, np.float32)
        value_norm = self._weights.rms_norm(ones, self._config["rms_norm_eps"])
        self._last_writer[kind] = replace(
            attention,
            value_norm=value_norm,
            sees_whole_picture=kind == SLIDING and has_bidirectional_pictures(self._config),
        )
        return SelfAttention(projection, self._last_writer[kind], output)

    def _reader(self, load: DecoderLoader, module: str, kind: str) -> Attention:
        writer = self._last_writer.get(kind)
        if writer is None or writer.heads != load.heads:
            raise LoadError(f"{module} shares its keys, but no earlier layer has any of its kind")
        query_norm = load.norm(f"{module}.q_norm", load.heads.dim)
        return replace(
            writer, query_norm=query_norm, key_norm=None, value_norm=None, queries_only=True
        )

    def _rope(self, kind: str, dim: int) -> Rope:
        if (kind, dim) not in self._ropes:
            self._ropes[kind, dim] = build_rope(rope_of_kind(self._config, kind), dim)
        return self._ropes[kind, dim]

    def _dense_and_sparse(self, load: DecoderLoader, index: int) -> DenseAndSparseMlp:
        config = self._config
        weights = self._weights
        module = f"model.layers.{index}"
        count = config["num_experts"]
        scales = weights.array(f"{module}.router.per_expert_scale", count)
        routing = Routing(
            count, config["top_k_experts"], scales=weights.vector(scales, float32=True)
        )
        router_weight = weights.array(f"{module}.router.scale", self._width) * self._width**-0.5
        experts = load_experts(
            weights,
            f"{module}.experts",
            routing,
            ACTIVATIONS[config["hidden_activation"]],
            width=self._width,
            inner=_expert_width(config),
        )
        return DenseAndSparseMlp(
            dense_norm=load.norm(f"{module}.pre_feedforward_layernorm"),
            dense=load.mlp(index),
            post_dense_norm=load.norm(f"{module}.post_feedforward_layernorm_1"),
            router_norm=weights.rms_norm(router_weight, config["rms_norm_eps"]),
            router=weights.matrix({f"{module}.router.proj": count}, self._width),
            experts_norm=load.norm(f"{module}.pre_feedforward_layernorm_2"),
            experts=experts,
            post_experts_norm=load.norm(f"{module}.post_feedforward_layernorm_2"),
        )

    def _input_gate(self, layer: str) -> InputGate:
        width = self._input_width
        return InputGate(
            gate=self._weights.matrix({f"{layer}.per_layer_input_gate": width}, self._width),
            activation=ACTIVATIONS[self._config["hidden_activation"]],
            projection=self._weights.matrix({f"{layer}.per_layer_projection": self._width}, width),
            norm=self._load.norm(f"{layer}.post_per_layer_input_norm"),
        )


def has_bidirectional_pictures(config: Config) -> bool:
    """Whether a picture's rows see each other. Full layers stay causal even then."""
    return config.get("use_bidirectional_attention") == "vision"


def _expert_width(config: Config) -> int:
    return int(config.get("moe_intermediate_size") or config["expert_intermediate_size"])


def supports(config: Config) -> bool:
    if config["enable_moe_block"] and not are_aligned(config["hidden_size"], _expert_width(config)):
        return False
    has_all_inputs = config["vocab_size_per_layer_input"] >= config["vocab_size"]
    return (
        config["hidden_activation"] in ACTIVATIONS
        and all(rope_of_kind(config, kind)["rope_type"] in ROPE_TYPES for kind in (FULL, SLIDING))
        and config.get("use_bidirectional_attention") != "all"
        and (has_all_inputs or not config["hidden_size_per_layer_input"])
    )


FAMILY = Family(
    model_type="gemma4_text",
    build=lambda config, weights: Gemma4Loader(config, weights).model(),
    supports=supports,
    defaults={
        "vocab_size": 262_144,
        "max_position_embeddings": 131_072,
        "hidden_size": 2304,
        "intermediate_size": 9216,
        "num_hidden_layers": 30,
        "num_attention_heads": 8,
        "num_key_value_heads": 4,
        "head_dim": 256,
        "global_head_dim": 512,
        "hidden_activation": "gelu_pytorch_tanh",
        "rms_norm_eps": 1e-6,
        "sliding_window": 512,
        "vocab_size_per_layer_input": 262_144,
        "hidden_size_per_layer_input": 256,
        "attention_k_eq_v": False,
        "num_kv_shared_layers": 0,
        "enable_moe_block": False,
        "use_double_wide_mlp": False,
        "tie_word_embeddings": True,
    },
    gguf=GgufFormat("gemma4", convert_gguf, has_experts=True),
    renames={r"\.layer_scalar$": ".layer_scalar.weight"},
    default_rope={
        FULL: {"rope_type": "proportional", "rope_theta": 1e6, "partial_rotary_factor": 0.25},
        SLIDING: {"rope_theta": 10_000.0},
    },
    end_tokens=["<turn|>", "<eos>"],
    overflows_float16=True,
)

UNIFIED_FAMILY = replace(
    FAMILY,
    model_type="gemma4_unified_text",
    defaults={
        **FAMILY.defaults,
        "max_position_embeddings": 262_144,
        "sliding_window": 1024,
        "hidden_size_per_layer_input": 0,
        "use_bidirectional_attention": "vision",
    },
    gguf=None,  # llama.cpp writes it as the other
)
