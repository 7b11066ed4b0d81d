"""llama.cpp's files of Qwen3.5."""

from dataclasses import replace

from backends.checkpoint.config import Config
from backends.checkpoint.tensors import Tensors
from backends.models.decoder_gguf import LAYER_NAMES, convert_decoder

NAMES = LAYER_NAMES | {
    "post_attention_norm": "post_attention_layernorm",
    "attn_gate": "linear_attn.in_proj_z",
    "attn_qkv_gate": "linear_attn.in_proj_qkv_z",
    "ssm_beta": "linear_attn.in_proj_b",
    "ssm_alpha": "linear_attn.in_proj_a",
    "ssm_beta_alpha": "linear_attn.in_proj_b_a",
    "ssm_conv1d": "linear_attn.conv1d",
    "ssm_a": "linear_attn.A",
    "ssm_dt.bias": "linear_attn.dt_bias",
    "ssm_norm": "linear_attn.norm",
    "ssm_out": "linear_attn.out_proj",
    "ffn_gate_inp_shexp": "mlp.shared_expert_gate",
    "ffn_gate_shexp": "mlp.shared_expert.gate_proj",
    "ffn_up_shexp": "mlp.shared_expert.up_proj",
    "ffn_down_shexp": "mlp.shared_expert.down_proj",
}


def convert_gguf(metadata: Config, tensors: Tensors) -> tuple[Config, Tensors]:
    config, tensors = convert_decoder(metadata, tensors, layer_names=NAMES)
    value_heads = metadata["ssm.time_step_rank"]
    config |= {
        "full_attention_interval": metadata.get("full_attention_interval", 4),
        "linear_conv_kernel_dim": metadata["ssm.conv_kernel"],
        "linear_num_key_heads": metadata["ssm.group_count"],
        "linear_key_head_dim": metadata["ssm.state_size"],
        "linear_num_value_heads": value_heads,
        "linear_value_head_dim": metadata["ssm.inner_size"] // value_heads,
        # The converter reorders them. That cannot be undone in a quantised matrix's columns.
        "linear_value_heads_tiled": True,
    }
    if (recurrent := metadata.get("attention.recurrent_layers")) is not None:
        config["layer_types"] = ["linear_attention" if r else "full_attention" for r in recurrent]
    if shared := metadata.get("expert_shared_feed_forward_length"):
        config["shared_expert_intermediate_size"] = shared

    renamed = dict(tensors)
    layers = [f"model.layers.{index}" for index in range(config["num_hidden_layers"])]
    for layer in [*layers, "mtp.layers.0"]:
        fused = f"{layer}.self_attn.qkv_proj.weight"  # both kinds of layer call theirs attn_qkv
        if fused in renamed and f"{layer}.linear_attn.A" in renamed:
            renamed[f"{layer}.linear_attn.in_proj_qkv.weight"] = renamed.pop(fused)
        gate = f"{layer}.mlp.shared_expert_gate.weight"
        if gate in renamed:
            renamed[gate] = replace(renamed[gate], shape=(1, renamed[gate].shape[-1]))
    return config, Tensors(renamed)
