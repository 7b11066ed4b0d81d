"""Gemma 4's two ways to see: through a vision encoder, or, in gemma4_unified, without one."""

from backends.checkpoint.config import Config
from backends.models.encoder import ACTIVATIONS
from backends.models.registry import decoder_config
from backends.models.weights import Weights
from backends.protocol import LoadError
from backends.vision.family import MmprojFormat, Tower, VisionFamily, VisionFiles
from backends.vision.gemma4_mmproj import convert_tower, convert_unified
from backends.vision.gemma4_processor import Processor
from backends.vision.gemma4_tower import TowerLoader
from backends.vision.gemma4_unified import load_embedder

COMMON_DEFAULTS = {"patch_size": 16, "pooling_kernel_size": 3, "rms_norm_eps": 1e-6}
TOWER_DEFAULTS = {
    **COMMON_DEFAULTS,
    "hidden_size": 768,
    "intermediate_size": 3072,
    "num_hidden_layers": 16,
    "num_attention_heads": 12,
    "num_key_value_heads": 12,
    "head_dim": 64,
    "hidden_activation": "gelu_pytorch_tanh",
    "rope_theta": 100.0,
    "position_embedding_size": 10_240,
    "use_clipped_linears": False,
    "standardize": False,
}
UNIFIED_DEFAULTS = {**COMMON_DEFAULTS, "mm_embed_dim": 3840, "mm_posemb_size": 1120}


def _tower_config(config: Config) -> Config:
    tower = {**TOWER_DEFAULTS, **config["vision_config"]}
    return {**tower, **(tower.get("rope_parameters") or {})}


def _unified_config(config: Config) -> Config:
    return {**UNIFIED_DEFAULTS, **config["vision_config"]}


def _processor(files: VisionFiles) -> Processor:
    tower = _tower_config(files.config)
    if (activation := tower["hidden_activation"]) not in ACTIVATIONS:
        raise LoadError(f"its vision tower has the activation {activation}, which is not supported")
    if (rope_type := tower.get("rope_type", "axial")) not in ("axial", "default"):
        raise LoadError(f"its vision tower has {rope_type} RoPE, which is not supported")
    return Processor(files, tower, tower["position_embedding_size"] // tower["pooling_kernel_size"])


def _unified_processor(files: VisionFiles) -> Processor:
    tower = _unified_config(files.config)
    return Processor(files, tower, tower["mm_posemb_size"])


def _build(config: Config, weights: Weights) -> Tower:
    return TowerLoader(_tower_config(config), weights).tower(decoder_config(config)["hidden_size"])


def _build_unified(config: Config, weights: Weights) -> Tower:
    return load_embedder(_unified_config(config), weights, decoder_config(config)["hidden_size"])


FAMILY = VisionFamily(
    model_types=("gemma4",),
    processor=_processor,
    build=_build,
    modules=("vision_tower.", "embed_vision."),
    renames={r"_proj\.linear\.": "_proj."},
    mmproj=MmprojFormat("gemma4v", convert_tower),
)

UNIFIED_FAMILY = VisionFamily(
    model_types=("gemma4_unified",),
    processor=_unified_processor,
    build=_build_unified,
    modules=("vision_embedder.", "embed_vision."),
    renames={  # from the names that transformers has in memory, which some tools save
        r"^embed_vision\.(patch_|pos_)": r"vision_embedder.\1",
        r"\.multimodal_embedder\.": ".",
    },
    mmproj=MmprojFormat("gemma4uv", convert_unified, written_as="gemma4_text"),
)
