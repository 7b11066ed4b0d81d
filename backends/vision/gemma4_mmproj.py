"""llama.cpp's mmproj files of Gemma 4. A setting that they lack is that of the published models."""

from collections.abc import Iterator
from math import isqrt, prod

import numpy as np

from backends.checkpoint.config import Config
from backends.checkpoint.tensors import Chunk, Tensor, Tensors, joined
from backends.vision import mmproj
from backends.vision.family import VisionFiles

PATCHES = "vision_tower.patch_embedder.input_proj"
POSITIONS = "vision_tower.patch_embedder.position_embedding_table"
LAYERS = "vision_tower.encoder.layers"
PROJECTOR = {"mm.input_projection": "embed_vision.embedding_projection"}
NAMES = PROJECTOR | {
    "v.patch_embd": PATCHES,
    "v.position_embd.weight": POSITIONS,
    "v.std_bias": "vision_tower.std_bias",
    "v.std_scale": "vision_tower.std_scale",
}
LAYER_NAMES = {
    "ln1": "input_layernorm",
    "attn_q": "self_attn.q_proj",
    "attn_k": "self_attn.k_proj",
    "attn_v": "self_attn.v_proj",
    "attn_q_norm": "self_attn.q_norm",
    "attn_k_norm": "self_attn.k_norm",
    "attn_out": "self_attn.o_proj",
    "attn_post_norm": "post_attention_layernorm",
    "ln2": "pre_feedforward_layernorm",
    "ffn_gate": "mlp.gate_proj",
    "ffn_up": "mlp.up_proj",
    "ffn_down": "mlp.down_proj",
    "ffn_post_norm": "post_feedforward_layernorm",
}
UNIFIED_NAMES = PROJECTOR | {
    "v.patch_norm.1": "vision_embedder.patch_ln1",
    "v.patch_embd": "vision_embedder.patch_dense",
    "v.patch_norm.2": "vision_embedder.patch_ln2",
    "v.position_embd.weight": "vision_embedder.pos_embedding",
    "v.patch_norm.3": "vision_embedder.pos_norm",
}
DEFAULT_POOL = 3


def convert_tower(metadata: Config, tensors: Tensors, text_config: Config) -> VisionFiles:
    tower = mmproj.vision_config(metadata)
    (head_dim,) = tensors["v.blk.0.attn_q_norm.weight"].shape
    tower |= {
        "head_dim": head_dim,
        "num_key_value_heads": tensors["v.blk.0.attn_k.weight"].shape[0] // head_dim,
        "pooling_kernel_size": metadata.get("clip.vision.projector.scale_factor", DEFAULT_POOL),
        "position_embedding_size": tensors["v.position_embd.weight"].shape[1],
        "use_clipped_linears": "v.blk.0.attn_q.input_min" in tensors,
        "standardize": "v.std_bias" in tensors,
    }
    kernel = tensors["v.patch_embd.weight"]
    matrix = _channels_last(kernel, (kernel.shape[0], prod(kernel.shape[1:])))
    tensors = Tensors({**tensors, "v.patch_embd.weight": matrix})
    tensors = mmproj.renamed(tensors, NAMES, LAYERS, LAYER_NAMES)
    return _files("gemma4", metadata, tower, text_config, tensors)


def convert_unified(metadata: Config, tensors: Tensors, text_config: Config) -> VisionFiles:
    width, pixels = tensors["v.patch_embd.weight"].shape
    tables = tensors["v.position_embd.weight"]
    positions = tables.shape[1]
    tower = mmproj.vision_config(metadata) | {
        "patch_size": isqrt(pixels // 3),
        "pooling_kernel_size": 1,  # only the product of the two matters
        "mm_embed_dim": width,
        "mm_posemb_size": positions,
    }
    by_pixel = ("v.patch_norm.1.weight", "v.patch_norm.1.bias", "v.patch_embd.weight")
    restored = {name: _channels_last(tensors[name], tensors[name].shape) for name in by_pixel}
    restored["v.position_embd.weight"] = _swapped(tables, (2, positions), (positions, 2, width))
    tensors = mmproj.renamed(Tensors({**tensors, **restored}), UNIFIED_NAMES, LAYERS, {})
    return _files("gemma4_unified", metadata, tower, text_config, tensors)


def _files(
    model_type: str, metadata: Config, tower: Config, text_config: Config, tensors: Tensors
) -> VisionFiles:
    vision_config = {**tower, "rms_norm_eps": tower["layer_norm_eps"]}
    config = {"model_type": model_type, "text_config": text_config, "vision_config": vision_config}
    preprocessing = mmproj.preprocessing(metadata) | {
        "do_normalize": True,
        "patch_size": tower["patch_size"],
        "pooling_kernel_size": tower["pooling_kernel_size"],
    }
    return VisionFiles(config, preprocessing, tensors)


def _channels_last(tensor: Tensor, shape: tuple[int, ...]) -> Tensor:
    """llama.cpp keeps a patch's values colour after colour."""
    return _swapped(tensor, (prod(shape[:-1]), 3, shape[-1] // 3), shape)


def _swapped(tensor: Tensor, axes: tuple[int, ...], shape: tuple[int, ...]) -> Tensor:
    """Takes the values to have these leading axes, and swaps the last two of them."""

    def chunks() -> Iterator[Chunk]:
        values = tensor.floats() if tensor.quantised else np.asarray(joined(list(tensor.chunks())))
        yield values.reshape(*axes, -1).swapaxes(-3, -2).reshape(-1, shape[-1])

    return Tensor(shape, "float32" if tensor.quantised else tensor.format, chunks)
