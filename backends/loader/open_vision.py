"""Finds a checkpoint's vision tower. If that fails, the model still serves text, and knows why."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from backends.checkpoint.checkpoint import Checkpoint
from backends.checkpoint.config import Config
from backends.checkpoint.hub.folder import IMAGE_PROCESSOR_CONFIG, PROCESSOR_CONFIG, read_json
from backends.checkpoint.lora import merge_adapter
from backends.checkpoint.quantisation.quantise import Level, quantise_all
from backends.checkpoint.tensors import Tensors
from backends.models.registry import FAMILIES as DECODERS
from backends.models.registry import decoder_config, find_family
from backends.models.wrappers import TEXT_MODEL_TYPES
from backends.protocol import LoadError
from backends.vision.family import VisionFamily, VisionFiles
from backends.vision.lazy_vision import cause
from backends.vision.mmproj import projector_type
from backends.vision.registry import FAMILIES, find_vision_family, tower_name, tower_tensors

# Settings of the wrong type or size, in files that a text model has no need of.
_UNUSABLE = (OSError, LookupError, TypeError, ValueError, AttributeError, ArithmeticError)
_IN_A_LAYER = re.compile(r"\.(layers|blocks)\.\d+\.")


def with_own_tower(checkpoint: Checkpoint, stored: Tensors) -> Checkpoint:
    """`stored` has all the tensors of its files."""
    return _with_vision(checkpoint, partial(_own_tower, checkpoint, stored))


def with_mmproj(checkpoint: Checkpoint, path: Path) -> Checkpoint:
    seeing = _with_vision(checkpoint, partial(_tower_in_mmproj, checkpoint, path))
    return replace(seeing, mmproj=path) if seeing.vision else seeing


def with_adapted_tower(
    checkpoint: Checkpoint, adapter: Tensors, config: Config, quantize: Level | None
) -> Checkpoint:
    def adapted() -> VisionFiles:
        files = checkpoint.vision
        assert files
        name_in_base = partial(tower_name, _family_of(files.config))
        merged = merge_adapter(files.tensors, adapter, config, name_in_base)
        return replace(files, tensors=_quantised(merged, quantize))

    return _with_vision(checkpoint, adapted)


def _with_vision(checkpoint: Checkpoint, find: Callable[[], VisionFiles]) -> Checkpoint:
    source = checkpoint.source
    added = checkpoint.tokenizer.tokenizer.get_added_tokens_decoder().values()
    added_tokens = frozenset(token.content for token in added)
    try:
        if not find_family(checkpoint.config):
            raise LoadError("it runs on the fallback, which takes no pictures")
        files = replace(find(), max_tokens=source.max_picture_tokens, added_tokens=added_tokens)
        _check_processor(files)
    except LoadError as fault:
        return replace(checkpoint, vision=None, vision_refusal=cause(fault))
    except _UNUSABLE as fault:
        refusal = f"its settings for pictures cannot be used: {cause(fault)}"
        return replace(checkpoint, vision=None, vision_refusal=refusal)
    files = replace(files, tensors=_quantised(files.tensors, source.quantize))
    return replace(checkpoint, vision=files, vision_refusal=None)


def _check_processor(files: VisionFiles) -> None:
    processor = _family_of(files.config).processor(files)
    processor.layout(1, 1, low_detail=False)  # or else a bad size would fail each request
    if (token := processor.row_token) not in files.added_tokens:
        raise LoadError(f"its tokenizer lacks {token}, which stands for a picture's rows")


def _family_of(config: Config) -> VisionFamily:
    if family := find_vision_family(config):
        return family
    raise LoadError(f"the vision tower of {config.get('model_type')} models is not supported")


def _own_tower(checkpoint: Checkpoint, stored: Tensors) -> VisionFiles:
    family = _family_of(checkpoint.config)
    tensors = tower_tensors(family, stored)
    if not tensors:
        raise LoadError("its weights hold no vision tower")
    return VisionFiles(checkpoint.config, _preprocessing(checkpoint), tensors)


def _preprocessing(checkpoint: Checkpoint) -> Config:
    """transformers 5 keeps the image processor's settings inside the processor's."""
    path = checkpoint.folder / PROCESSOR_CONFIG
    processor = read_json(path) if path.exists() else {}
    if "image_processor" in processor:
        return {**processor, **processor["image_processor"]}
    path = checkpoint.folder / IMAGE_PROCESSOR_CONFIG
    if path.exists():
        return {**processor, **read_json(path)}
    raise LoadError(
        f"its {IMAGE_PROCESSOR_CONFIG} is missing. For a model from the hub, `stateroom pull` "
        "fetches it"
    )


def _tower_in_mmproj(checkpoint: Checkpoint, path: Path) -> VisionFiles:
    from backends.checkpoint.gguf.file import open_gguf

    metadata, tensors = open_gguf([path])
    text_config = decoder_config(checkpoint.config)
    family = mmproj_family(metadata, path.name, text_config["model_type"])
    width = metadata.get("clip.vision.projection_dim")
    if width is None:
        raise LoadError(f"{path.name} describes no vision tower")
    if width != text_config["hidden_size"]:
        raise LoadError(
            f"{path.name} belongs to another model: it makes rows of width {width}, and these "
            f"weights take {text_config['hidden_size']}"
        )
    assert family.mmproj
    return family.mmproj.convert(metadata, tensors, text_config)


def mmproj_family(metadata: Config, name: str, decoder_type: str | None = None) -> VisionFamily:
    """Refuses a file by its header alone."""
    kind = projector_type(metadata)
    if kind is None:
        raise LoadError(f"{name} is not an mmproj file")
    families = [each for each in FAMILIES if each.mmproj and each.mmproj.projector_type == kind]
    if not families:
        known = sorted({each.mmproj.projector_type for each in FAMILIES if each.mmproj})
        raise LoadError(
            f"{name} holds a {kind} projector, which is not supported. "
            f"Supported: {', '.join(known)}"
        )
    for family in families:
        if decoder_type is None or decoder_type in _decoder_types(family):
            return family
    raise LoadError(f"{name} holds a {kind} projector, which is not for a {decoder_type} model")


def check_takes_mmproj(metadata: Config) -> None:
    """Refuses GGUF weights that no tower of ours is made for, by their header alone."""
    architecture = metadata.get("general.architecture")
    seeing = {kind for family in FAMILIES for kind in _decoder_types(family)}
    formats = [decoder.gguf for decoder in DECODERS if decoder.model_type in seeing]
    if not any(gguf and gguf.architecture == architecture for gguf in formats):
        raise LoadError(f"the vision tower of {architecture} models is not supported")


def _decoder_types(family: VisionFamily) -> set[str]:
    """Those that its mmproj files are for."""
    if family.mmproj is None:
        return set()
    types = {TEXT_MODEL_TYPES.get(model_type) for model_type in family.model_types}
    return {each for each in (*types, family.mmproj.written_as) if each}


def _quantised(tensors: Tensors, level: Level | None) -> Tensors:
    """Only its layers, and to 8 bits at any level: with 4, a picture's rows move far."""
    if level is None or tensors.quantised:
        return tensors
    layers = Tensors({name: t for name, t in tensors.items() if _IN_A_LAYER.search(name)})
    return Tensors({**tensors, **quantise_all(layers, "q8")})
