"""Opens a model's files as a checkpoint. It downloads what is missing, and loads no weights."""

import logging
from dataclasses import replace
from functools import partial
from pathlib import Path

from backends.checkpoint.checkpoint import Checkpoint, Source
from backends.checkpoint.config import Config
from backends.checkpoint.embedding_modules import MEAN
from backends.checkpoint.gguf.end_tokens import end_ids
from backends.checkpoint.gguf.header import read_header
from backends.checkpoint.gguf.ollama_dialect import holds_tower
from backends.checkpoint.gguf.sampling import sampling_defaults
from backends.checkpoint.hub.folder import ADAPTER_CONFIG, OPTIONAL_SETTINGS, read_json
from backends.checkpoint.hub.weight_names import PICKLE_SUFFIXES, is_gguf
from backends.checkpoint.kind import embedder_kind, gguf_embedder_kind, is_bare_encoder
from backends.checkpoint.lora import merge_adapter, open_adapter
from backends.checkpoint.quantisation.packings import (
    decode_packing,
    packing_method,
    unsupported_packing,
)
from backends.checkpoint.quantisation.quantise import quantise_all
from backends.checkpoint.safetensors_file import open_safetensors
from backends.checkpoint.tensors import Tensors
from backends.checkpoint.tokenizers.load import TokenizerSpec, load_tokenizer, template_file_in
from backends.checkpoint.yarn import with_yarn_context
from backends.embedding.registry import encoder_of, encoder_tensors, find_encoder
from backends.loader.find_mmproj import NO_MMPROJ
from backends.loader.gather_files import GatheredFiles, gather_files
from backends.models.registry import convert_gguf, family_config, find_family
from backends.models.tensor_names import mtp_tensors, standard_name, standard_tensors
from backends.protocol import LoadError

log = logging.getLogger(__name__)

_NO_MMPROJ_FOUND = "no mmproj file of its own was found; if it has one, name that with --mmproj"
_TOWER_IN_WEIGHTS = (
    "Ollama keeps its vision tower among the weights, in a form that cannot be read here; give "
    "--mmproj the model's mmproj file, or name its GGUF repository on huggingface.co"
)


def open_checkpoint(
    source: Source, *, download: bool = True, must_quantize: bool = True
) -> Checkpoint:
    """Unless it `must_quantize`, a model that cannot be quantised is opened as it is stored."""
    gathered = gather_files(source, download=download)
    if source.quantize and not must_quantize and (refusal := _quantize_refusal(gathered)):
        as_stored = replace(gathered, source=replace(source, quantize=None))
        return replace(_open(as_stored), quantize_refusal=refusal)
    return _open(gathered)


def _quantize_refusal(gathered: GatheredFiles) -> str | None:
    model = gathered.innermost
    is_quantised = "its weights are quantised already"
    if is_gguf(model.weights[0]):
        _, tensors = _open_weights(model.weights, allow_pickle=False)
        return is_quantised if tensors.quantised else None
    config = model.read_config()
    if packing_method(config):
        return is_quantised
    if model.embedder_kind(config):
        is_ours = bool(find_encoder(config, model.embedding_modules))
    else:
        is_ours = bool(find_family(config))
    return None if is_ours else "it runs on the fallback, which takes weights as they are stored"


def _open(gathered: GatheredFiles) -> Checkpoint:
    _warn_of_gaps(gathered)
    if gathered.base:
        return _adapted(gathered, _open(gathered.base))
    source = gathered.source
    files = gathered.files
    metadata, tensors = _open_weights(gathered.weights, source.allow_pickle)

    self_contained = "general.architecture" in metadata
    # What lies beside a lone, complete file may belong to another model.
    is_alone = self_contained and files.is_one_file
    modules = gathered.embedding_modules
    if self_contained:
        if gguf_embedder_kind(metadata, tensors):
            from backends.embedding.gguf import convert_embedder_gguf

            listed = () if is_alone else modules
            inner_config, tensors, modules = convert_embedder_gguf(metadata, tensors, listed)
        else:
            inner_config, tensors = convert_gguf(metadata, tensors)
        config: Config = {**inner_config, "eos_token_id": end_ids(metadata)}
    if gathered.config_file or not self_contained:
        config = gathered.read_config()
    folder = files.folder if self_contained else gathered.settings_folder
    config = with_yarn_context(config)
    if not modules and is_bare_encoder(config):
        log.warning("%s states no pooling, so a text's vector is its tokens' mean", files.name)
        modules = [MEAN]
    tensors, decoded_config = decode_packing(tensors, config)
    stored = tensors
    usage = {} if is_alone else gathered.read_sentence_config()
    embeds = bool(embedder_kind(config, modules, usage))
    if embeds and (encoder := find_encoder(decoded_config, modules)):
        config = decoded_config
        tensors = encoder_tensors(encoder, tensors)
    family = None if embeds else find_family(decoded_config)
    if family:  # a library reads the files for itself, and needs to know their packing
        config = decoded_config
        tensors = standard_tensors(family, family_config(family, config), tensors)
    model_type = config.get("model_type", "")
    if self_contained:
        tokenizer = _tokenizer_of_gguf(metadata, model_type, gathered.tokenizer_file)
    else:
        tokenizer = load_tokenizer(folder, model_type, gathered.tokenizer_file)

    def optional(name: str) -> Config:
        return {} if is_alone or not (folder / name).exists() else read_json(folder / name)

    checkpoint = Checkpoint(
        name=files.name,
        folder=folder,
        files=files,
        source=source,
        weight_files=gathered.weights,
        config=config,
        generation_config={**sampling_defaults(metadata), **optional("generation_config.json")},
        tokenizer_config=optional("tokenizer_config.json"),
        tokenizer=tokenizer,
        tensors=quantise_all(tensors, source.quantize) if source.quantize else tensors,
        mtp_tensors=mtp_tensors(family, stored) if family else Tensors({}),
        end_tokens=family.end_tokens if family else (),
        embedding_modules=modules,
        sentence_config=usage,
        stored=gathered.stored,
    )
    if gathered.stored:
        checkpoint = replace(checkpoint, name=gathered.stored.name_as(checkpoint.kind))
    if gathered.modelfile:
        from backends.loader.modelfile_template import with_modelfile_template

        checkpoint = with_modelfile_template(replace(checkpoint, modelfile=gathered.modelfile))
    return checkpoint if embeds else _with_tower(checkpoint, gathered, stored)


def _with_tower(checkpoint: Checkpoint, gathered: GatheredFiles, stored: Tensors) -> Checkpoint:
    """A model that has none imports no vision code."""
    if gathered.source.mmproj == NO_MMPROJ:
        return replace(checkpoint, vision_refusal="it is served with --mmproj none")
    if gathered.mmproj or gathered.mmproj_refusal:
        return _with_mmproj(checkpoint, gathered)
    if gathered.modelfile and holds_tower(read_header(gathered.weights[0])):
        log.warning("%s takes no pictures: %s", checkpoint.name, _TOWER_IN_WEIGHTS)
        return replace(checkpoint, vision_refusal=_TOWER_IN_WEIGHTS)
    if is_gguf(gathered.weights[0]):
        return replace(checkpoint, vision_refusal=_NO_MMPROJ_FOUND)
    if checkpoint.config.get("vision_config"):
        from backends.loader.open_vision import with_own_tower

        return with_own_tower(checkpoint, stored)
    return checkpoint


def _with_mmproj(checkpoint: Checkpoint, gathered: GatheredFiles) -> Checkpoint:
    from backends.loader.open_vision import with_mmproj

    if gathered.mmproj:
        checkpoint = with_mmproj(checkpoint, gathered.mmproj)
    else:
        checkpoint = replace(checkpoint, vision_refusal=gathered.mmproj_refusal)
    if refusal := checkpoint.vision_refusal:
        if gathered.source.mmproj:
            raise LoadError(f"--mmproj: {refusal}")
        log.warning("%s takes no pictures: %s", checkpoint.name, refusal)
    return checkpoint


def _adapted(adapter: GatheredFiles, base: Checkpoint) -> Checkpoint:
    source = adapter.source
    files = adapter.files
    (weights,) = adapter.weights
    config = read_json(files.folder / ADAPTER_CONFIG)
    if method := unsupported_packing(base.config):
        raise LoadError(
            f"its base {base.name} is quantised with {method}, which is not supported; "
            f"name the unquantised model as base_model_name_or_path in its {ADAPTER_CONFIG}"
        )
    name_in_base = partial(standard_name, find_family(base.config))
    if base.is_embedder and (encoder := encoder_of(base)):
        name_in_base = partial(encoder.tensor_name)
    changes = open_adapter(weights)
    tensors = merge_adapter(base.tensors, changes, config, name_in_base)
    tokenizer = base.tokenizer
    if (files.folder / "tokenizer.json").exists():
        tokenizer = load_tokenizer(files.folder, base.config.get("model_type", ""))
    elif template := template_file_in(files.folder):
        tokenizer = replace(tokenizer, chat_template=template)
    adapted = replace(
        base,
        name=files.name,
        files=files,
        stored=adapter.stored,
        weight_files=[weights, files.folder / ADAPTER_CONFIG, *base.weight_files],
        tokenizer=tokenizer,
        tensors=quantise_all(tensors, source.quantize) if source.quantize else tensors,
    )
    if not base.vision:
        return adapted
    from backends.loader.open_vision import with_adapted_tower

    return with_adapted_tower(adapted, changes, config, source.quantize)


def _warn_of_gaps(gathered: GatheredFiles) -> None:
    files = gathered.files
    if gathered.is_earlier_commit:
        message = "%s: its newest commit is not downloaded, so the earlier %s is used"
        log.warning(message, files.name, files.folder.name)
    if lacking := files.lacking([*OPTIONAL_SETTINGS, "tokenizer.json"]):
        message = "%s starts without %s, and so may answer differently; `stateroom pull` fetches it"
        log.warning(message, files.name, ", ".join(lacking))


def _tokenizer_of_gguf(metadata: Config, model_type: str, given: Path | None) -> TokenizerSpec:
    from backends.checkpoint.gguf.tokenizer import gguf_tokenizer, with_gguf_settings

    if given is None:
        return gguf_tokenizer(metadata)
    return with_gguf_settings(load_tokenizer(given.parent, model_type, given), metadata)


def _open_weights(paths: list[Path], allow_pickle: bool) -> tuple[Config, Tensors]:
    if paths[0].suffix == ".safetensors":
        return {}, open_safetensors(paths)
    if paths[0].suffix in PICKLE_SUFFIXES:
        if not allow_pickle:
            raise LoadError(f"{paths[0].name} holds pickled weights, which need --allow-pickle")
        from backends.checkpoint.pickle_file import open_pickles

        return {}, open_pickles(paths)
    from backends.checkpoint.gguf.file import open_gguf

    return open_gguf(paths)
