"""Qwen3.5 and later, dense or with experts: three layers of Gated DeltaNet to one of attention."""

from dataclasses import dataclass, replace

from backends.checkpoint.config import Config
from backends.checkpoint.tensors import Tensors
from backends.models.decoder import Block, Decoder, GatedAttention, Mlp
from backends.models.decoder_loader import DecoderLoader, has_supported_activation_and_rope
from backends.models.experts import SparseMlp, are_aligned
from backends.models.family import Family, GgufFormat, Model
from backends.models.gated_delta import load_gated_delta_net
from backends.models.mtp import MtpDecoder
from backends.models.qwen3_5_gguf import convert_gguf
from backends.models.weights import Weights
from backends.ops.protocol import Matrix, Ops, Rows
from backends.ops.rope import Rope


@dataclass(frozen=True)
class SharedAndSparseMlp:
    shared: Mlp
    shared_gate: Matrix  # of one row
    sparse: SparseMlp

    def __call__(self, ops: Ops, x: Rows, residual: Rows | None = None) -> Rows:
        shared = ops.gate(self.shared(ops, x), ops.linear(x, self.shared_gate), "sigmoid")
        return ops.add(self.sparse(ops, x, residual), shared)


def build(config: Config, weights: Weights) -> Decoder:
    load = DecoderLoader(config, weights, norm_offset=_norm_offset(weights.tensors))
    rope = load.rope()
    layers = []
    for index in load.indices:
        attention: Block
        if _is_linear(config, index):
            attention = load_gated_delta_net(
                config, weights, f"{load.layer_name(index)}.linear_attn"
            )
        else:
            attention = _attention(weights, load, index, rope)
        layers.append(load.pre_norm_layer(index, attention, _mlp(config, weights, load, index)))
    return load.decoder(layers)


def build_mtp(model: Model, model_tensors: Tensors, config: Config, weights: Weights) -> Decoder:
    assert isinstance(model, Decoder)
    load = DecoderLoader(config, weights, norm_offset=_norm_offset(model_tensors), root="mtp")
    attention = _attention(weights, load, 0, load.rope())
    return MtpDecoder(
        vocab_size=model.vocab_size,
        context_length=model.context_length,
        embedding=model.embedding,
        embedding_norm=load.norm("mtp.pre_fc_norm_embedding"),
        hidden_norm=load.norm("mtp.pre_fc_norm_hidden"),
        projection=weights.matrix({"mtp.fc": load.width}, 2 * load.width),
        layers=[load.pre_norm_layer(0, attention, _mlp(config, weights, load, 0))],
        norm=load.norm("mtp.norm"),
        head=model.head,
    )


def _norm_offset(tensors: Tensors) -> float:
    """Norms multiply by 1 + weight. llama.cpp and mlx-lm have added the 1.

    Nothing says so, but both also give up transformers' shape for the convolutions.
    """
    shapes = [t.shape for name, t in tensors.items() if name.endswith(".conv1d.weight")]
    is_converted = any(len(shape) != 3 or shape[1] != 1 for shape in shapes)
    return 0.0 if is_converted else 1.0


def _is_linear(config: Config, index: int) -> bool:
    if kinds := config.get("layer_types"):
        return bool(kinds[index] == "linear_attention")
    return bool((index + 1) % config["full_attention_interval"])


def _attention(weights: Weights, load: DecoderLoader, index: int, rope: Rope) -> GatedAttention:
    """In the file, each query head is followed by its gate."""
    heads = load.heads
    module = f"{load.layer_name(index)}.self_attn"
    width = heads.query_heads * heads.dim
    queries_and_gates, keys, values = load.qkv(module, queries=2 * width)
    queries, gates = queries_and_gates.split(heads.dim, heads.dim)
    return GatedAttention(
        projection=weights.stack([queries, keys, values, gates]),
        gates=width,
        attention=load.attention(module, rope),
        output=weights.matrix({f"{module}.o_proj": load.width}, width),
    )


def _mlp(config: Config, weights: Weights, load: DecoderLoader, index: int) -> Block:
    if config["model_type"] != MOE_FAMILY.model_type:
        return load.mlp(index)
    shared = f"{load.layer_name(index)}.mlp.shared_expert"
    return SharedAndSparseMlp(
        shared=load.gated_mlp(shared, config["shared_expert_intermediate_size"]),
        shared_gate=weights.matrix({f"{shared}_gate": 1}, load.width),
        sparse=load.sparse_mlp(index, load.routing()),
    )


def supports(config: Config) -> bool:
    return (
        config.get("hidden_act", "silu") == "silu"
        and has_supported_activation_and_rope(config)
        and are_aligned(config["linear_key_head_dim"], config["linear_value_head_dim"])
    )


def supports_moe(config: Config) -> bool:
    return supports(config) and are_aligned(config["hidden_size"], config["moe_intermediate_size"])


FAMILY = Family(
    model_type="qwen3_5_text",
    build=build,
    supports=supports,
    defaults={
        "max_position_embeddings": 32_768,
        "head_dim": 256,
        "rms_norm_eps": 1e-6,
        "partial_rotary_factor": 0.25,
        "default_mrope_section": (11, 11, 10),
        "full_attention_interval": 4,
        "linear_conv_kernel_dim": 4,
        "linear_key_head_dim": 128,
        "linear_value_head_dim": 128,
        "linear_num_key_heads": 16,
        "linear_num_value_heads": 32,
    },
    gguf=GgufFormat("qwen35", convert_gguf),
    build_mtp=build_mtp,
)

MOE_FAMILY = replace(
    FAMILY,
    model_type="qwen3_5_moe_text",
    supports=supports_moe,
    defaults={
        **FAMILY.defaults,
        "hidden_size": 2048,
        "moe_intermediate_size": 512,
        "shared_expert_intermediate_size": 512,
        "num_experts_per_tok": 8,
    },
    gguf=GgufFormat("qwen35moe", convert_gguf, has_experts=True),
)
