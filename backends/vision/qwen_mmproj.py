"""llama.cpp's mmproj files of Qwen3-VL and Qwen3.5."""

from collections.abc import Iterator

import numpy as np

from backends.checkpoint.config import Config
from backends.checkpoint.tensors import Chunk, Tensor, Tensors
from backends.protocol import LoadError
from backends.vision import mmproj
from backends.vision.family import VisionFiles

KERNEL = "visual.patch_embed.proj.weight"
FRAME_KERNELS = ("v.patch_embd.weight", "v.patch_embd.weight.1")
TOP_NAMES = {
    "v.patch_embd": "visual.patch_embed.proj",
    "v.position_embd": "visual.pos_embed",
    "v.post_ln": "visual.merger.norm",
    "mm.0": "visual.merger.linear_fc1",
    "mm.2": "visual.merger.linear_fc2",
}
LAYER_NAMES = {
    "ln1": "norm1",
    "attn_qkv": "attn.qkv",
    "attn_out": "attn.proj",
    "ln2": "norm2",
    "ffn_up": "mlp.linear_fc1",
    "ffn_down": "mlp.linear_fc2",
}
DEEPSTACK_NAMES = {"norm": "norm", "fc1": "linear_fc1", "fc2": "linear_fc2"}
# Few files state their limits. These are the published models'.
MIN_PIXELS = 256**2
MAX_PIXELS = 4096**2


def convert_mmproj(metadata: Config, tensors: Tensors, text_config: Config) -> VisionFiles:
    deepstack = np.flatnonzero(metadata.get("clip.vision.is_deepstack_layers", [])).tolist()
    _check_deepstack(len(deepstack), text_config)
    sizes = mmproj.vision_config(metadata)
    tower = {
        "depth": sizes["num_hidden_layers"],
        "hidden_size": sizes["hidden_size"],
        "intermediate_size": sizes["intermediate_size"],
        "num_heads": sizes["num_attention_heads"],
        "patch_size": sizes["patch_size"],
        "spatial_merge_size": metadata.get("clip.vision.spatial_merge_size", 2),
        "temporal_patch_size": len(FRAME_KERNELS),
        "out_hidden_size": metadata["clip.vision.projection_dim"],
        "num_position_embeddings": tensors["v.position_embd.weight"].shape[0],
        "deepstack_visual_indexes": deepstack,
    }
    config = {
        "model_type": text_config["model_type"].removesuffix("_text"),
        "text_config": text_config,
        "vision_config": tower,
    }
    limits = {
        "min_pixels": metadata.get("clip.vision.image_min_pixels", MIN_PIXELS),
        "max_pixels": metadata.get("clip.vision.image_max_pixels", MAX_PIXELS),
    }
    return VisionFiles(config, mmproj.preprocessing(metadata) | limits, _named(tensors, deepstack))


def _check_deepstack(layers: int, text_config: Config) -> None:
    """The two families share a projector type and some widths. Only DeepStack tells them apart."""
    is_qwen3_vl = text_config["model_type"].startswith("qwen3_vl")
    wanted = text_config.get("deepstack_layers", layers) if is_qwen3_vl else 0
    if layers != wanted:
        raise LoadError(
            f"the mmproj file belongs to another model: it has {layers} DeepStack layers, "
            f"and these weights take {wanted}"
        )


def _named(tensors: Tensors, deepstack: list[int]) -> Tensors:
    """The file numbers DeepStack's mergers by their layers."""
    names = dict(TOP_NAMES)
    for number, layer in enumerate(deepstack):
        for part, name in DEEPSTACK_NAMES.items():
            names[f"v.deepstack.{layer}.{part}"] = f"visual.deepstack_merger_list.{number}.{name}"
    rest = Tensors({name: t for name, t in tensors.items() if name not in FRAME_KERNELS})
    renamed = mmproj.renamed(rest, names, "visual.blocks", LAYER_NAMES)
    return Tensors({**renamed, KERNEL: _stacked([tensors[name] for name in FRAME_KERNELS])})


def _stacked(frames: list[Tensor]) -> Tensor:
    """[width, channels, frames, size, size]"""
    width, channels, *patch = frames[0].shape

    def chunks() -> Iterator[Chunk]:
        yield np.stack([frame.floats() for frame in frames], 2).reshape(-1, patch[-1])

    return Tensor((width, channels, len(frames), *patch), "float32", chunks)
