"""The families that we run ourselves, and which of them a checkpoint belongs to."""

from backends.checkpoint.config import Config
from backends.checkpoint.quantisation.packings import unsupported_packing
from backends.checkpoint.tensors import Tensors
from backends.models import (
    gemma3,
    gemma4,
    gpt_oss,
    granite,
    lfm2,
    lfm3,
    llama,
    ministral3,
    mistral,
    phi3,
    qwen2,
    qwen3,
    qwen3_5,
    qwen3_moe,
    smollm3,
    t5,
)
from backends.models.family import Family, GgufFormat
from backends.models.gguf_metadata import ArchitectureMetadata
from backends.models.wrappers import text_config
from backends.protocol import LoadError

FAMILIES = (
    gemma3.FAMILY,
    gemma4.FAMILY,
    gemma4.UNIFIED_FAMILY,
    gpt_oss.FAMILY,
    granite.FAMILY,
    lfm2.FAMILY,
    lfm2.MOE_FAMILY,
    lfm3.FAMILY,
    llama.FAMILY,
    ministral3.FAMILY,
    mistral.FAMILY,
    mistral.MINISTRAL_FAMILY,
    phi3.FAMILY,
    qwen2.FAMILY,
    qwen3.FAMILY,
    qwen3.VL_FAMILY,
    qwen3_5.FAMILY,
    qwen3_5.MOE_FAMILY,
    qwen3_moe.FAMILY,
    qwen3_moe.VL_FAMILY,
    smollm3.FAMILY,
    t5.FAMILY,
    t5.MULTILINGUAL_FAMILY,
)


def find_family(config: Config) -> Family | None:
    """None if the checkpoint must go to the fallback."""
    if unsupported_packing(config):
        return None
    model_type = text_config(config).get("model_type")
    family = next((family for family in FAMILIES if family.model_type == model_type), None)
    if family is None:
        return None
    settings = family_config(family, config)
    return family if settings.get("is_causal") is not False and family.supports(settings) else None


def family_config(family: Family, config: Config) -> Config:
    """What the family's module reads: the text model's settings, with its defaults filled in."""
    settings = {**family.defaults, **text_config(config)}
    if not (settings.get("rope_parameters") or settings.get("rope_scaling")):
        settings["rope_parameters"] = family.default_rope
    return settings


def decoder_config(config: Config) -> Config:
    """The same, for a whole model whose family is known to be ours."""
    family = find_family(config)
    assert family
    return family_config(family, config)


def check_gguf(metadata: Config) -> None:
    """Refuses a file that we cannot run, by its header alone."""
    _gguf_family(metadata)


def convert_gguf(metadata: Config, tensors: Tensors) -> tuple[Config, Tensors]:
    """The config and tensors of one of llama.cpp's files, as transformers would have them."""
    family, gguf = _gguf_family(metadata)
    if "token_embd.weight" not in tensors:
        raise LoadError("the GGUF file holds no token embeddings, so it is not a whole model")
    common = {
        "model_type": family.model_type,
        "vocab_size": tensors["token_embd.weight"].shape[0],
        "tie_word_embeddings": "output.weight" not in tensors,
    }
    own = ArchitectureMetadata(metadata)
    config, tensors = gguf.convert(own, tensors)
    own.warn_of_unread()
    config = {**common, **config}
    if find_family(config) is None:  # the fallback cannot read these files
        raise LoadError(
            f"this {gguf.architecture} model has settings that its GGUF file cannot be run with, "
            "such as attention that looks both ways; use its safetensors"
        )
    return config, tensors


def _gguf_family(metadata: Config) -> tuple[Family, GgufFormat]:
    architecture = metadata["general.architecture"]
    if architecture == "clip":
        raise LoadError(
            "it is an mmproj file, which holds no language model. Name the model's own GGUF file, "
            "and give this one as --mmproj"
        )
    known = {family.gguf.architecture: (family, family.gguf) for family in FAMILIES if family.gguf}
    if architecture not in known:
        raise LoadError(
            f"GGUF files of this {architecture} model are not supported; use its safetensors. "
            f"Supported: {', '.join(sorted(known))}"
        )
    family, gguf = known[architecture]
    if metadata.get(f"{architecture}.expert_count") and not gguf.has_experts:
        raise LoadError(
            f"GGUF files of this {architecture} model with experts are not supported; "
            "use its safetensors"
        )
    return family, gguf
