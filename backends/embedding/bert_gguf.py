"""llama.cpp's metadata and tensor names for BERT and RoBERTa, turned into those of transformers."""

import re

from backends.checkpoint.config import Config
from backends.checkpoint.tensors import Tensors
from backends.embedding.bert import FUSED_QKV, NAMES

TOP_NAMES = {
    "token_embd": "embeddings.word_embeddings",
    "position_embd": "embeddings.position_embeddings",
    "token_types": "embeddings.token_type_embeddings",
    "token_embd_norm": "embeddings.LayerNorm",
    "cls": "classifier.dense",
    "cls.output": "classifier.out_proj",
}
LAYER_NAMES = {
    **dict(zip(("attn_q", "attn_k", "attn_v"), NAMES.qkv, strict=True)),
    "attn_qkv": FUSED_QKV,
    "attn_output": NAMES.output,
    "attn_output_norm": NAMES.attention_norm,
    "ffn_up": NAMES.up,
    "ffn_down": NAMES.down,
    "layer_output_norm": NAMES.mlp_norm,
}


def convert_bert(metadata: Config, tensors: Tensors) -> tuple[Config, Tensors]:
    """The converter has cut off the positions that RoBERTa skips, so it is a BERT here."""
    types = tensors.get("token_types.weight")  # DistilBERT has none
    config = {
        "max_position_embeddings": metadata["context_length"],
        "hidden_size": metadata["embedding_length"],
        "intermediate_size": metadata["feed_forward_length"],
        "num_hidden_layers": metadata["block_count"],
        "num_attention_heads": metadata["attention.head_count"],
        "layer_norm_eps": metadata["attention.layer_norm_epsilon"],
        "hidden_act": "gelu",  # the file states none, and llama.cpp runs no other
        # A table of one row may be stored as a vector.
        "type_vocab_size": (1, *types.shape)[-2] if types else 0,
    }
    return config, Tensors({_renamed(name): tensor for name, tensor in tensors.items()})


def _renamed(name: str) -> str:
    module, _, suffix = name.rpartition(".")
    layer = re.fullmatch(r"blk\.(\d+)\.(.+)", module)
    if layer and layer[2] in LAYER_NAMES:
        return f"encoder.layer.{layer[1]}.{LAYER_NAMES[layer[2]]}.{suffix}"
    return f"{TOP_NAMES[module]}.{suffix}" if module in TOP_NAMES else name
