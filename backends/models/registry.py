"""The families that we run ourselves, and which of them a checkpoint belongs to."""

from backends.checkpoint.config import Config
from backends.checkpoint.tensors import Tensors
from backends.models import gemma3, granite, llama, mistral, phi3, qwen2, qwen3, smollm3, t5
from backends.models.family import Family
from backends.models.wrappers import text_config
from backends.protocol import LoadError

FAMILIES = (
    gemma3.FAMILY,
    granite.FAMILY,
    llama.FAMILY,
    mistral.FAMILY,
    phi3.FAMILY,
    qwen2.FAMILY,
    qwen3.FAMILY,
    smollm3.FAMILY,
    t5.FAMILY,
)


def find_family(config: Config) -> Family | None:
    """None if the checkpoint must go to the fallback."""
    packing = config.get("quantization") or config.get("quantization_config") or {}
    if "quant_method" in packing or packing.get("mode", "affine") != "affine":
        return None
    for family in FAMILIES:
        if config.get("model_type") in family.model_types:
            return family if family.supports(family_config(family, config)) else None
    return None


def family_config(family: Family, config: Config) -> Config:
    """What the family's module reads: the text model's settings, with its defaults filled in."""
    return {**family.defaults, **text_config(config)}


def convert_gguf(metadata: Config, tensors: Tensors) -> tuple[Config, Tensors]:
    """The config and tensors of one of llama.cpp's files, as transformers would have them."""
    architecture = metadata["general.architecture"]
    known = {family.gguf.architecture: (family, family.gguf) for family in FAMILIES if family.gguf}
    if architecture not in known or metadata.get(f"{architecture}.expert_count"):
        raise LoadError(
            f"GGUF files of this {architecture} model are not supported; use its safetensors. "
            f"Supported: dense {', '.join(known)}"
        )
    if "token_embd.weight" not in tensors:
        raise LoadError("the GGUF file holds no token embeddings, so it is not a whole model")
    family, gguf = known[architecture]
    common = {
        "model_type": family.model_types[0],
        "vocab_size": tensors["token_embd.weight"].shape[0],
        "tie_word_embeddings": "output.weight" not in tensors,
    }
    own = {key.removeprefix(f"{architecture}."): value for key, value in metadata.items()}
    config, tensors = gguf.convert(own, tensors)
    return {**common, **config}, tensors
