"""Opens a model's files as a checkpoint. It downloads what is missing, and loads no weights."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from backends.checkpoint.checkpoint import Checkpoint, Source
from backends.checkpoint.config import Config
from backends.checkpoint.gguf.end_tokens import end_ids
from backends.checkpoint.gguf.header import Header
from backends.checkpoint.gguf.sampling import sampling_defaults
from backends.checkpoint.hub.files import ModelFiles, read_json
from backends.checkpoint.lora import ADAPTER_CONFIG, ADAPTER_WEIGHTS, merge_adapter, open_adapter
from backends.checkpoint.quantisation.packings import decode_packing, unsupported_packing
from backends.checkpoint.quantisation.quantise import quantise_all
from backends.checkpoint.safetensors_file import open_safetensors
from backends.checkpoint.tensors import Tensors
from backends.checkpoint.tokenizers.load import TokenizerSpec, load_tokenizer, template_file_in
from backends.checkpoint.yarn import with_yarn_context
from backends.models.registry import convert_gguf, family_config, find_family
from backends.models.tensor_names import standard_name, standard_tensors
from backends.protocol import LoadError


def open_checkpoint(source: Source) -> Checkpoint:
    files = ModelFiles(source.model, source.revision)
    if (files.folder / ADAPTER_CONFIG).exists() and not files.is_one_file:
        return _adapted(source, files)
    if source.trust_remote_code:
        files.fetch_code()
    config: Config | None = None
    if source.config_file:
        config = read_json(files.find(source.config_file))
    tokenizer_path = files.find(source.tokenizer_file) if source.tokenizer_file else None
    check = partial(_check_gguf_header, needs_tokenizer=not tokenizer_path)
    weights = files.weights(source.weight_file, allow_pickle=source.allow_pickle, check_gguf=check)
    metadata, tensors = _open_weights(weights, source.allow_pickle)

    self_contained = "general.architecture" in metadata
    if self_contained:
        inner_config, tensors = convert_gguf(metadata, tensors)
        config = config or {**inner_config, "eos_token_id": end_ids(metadata)}

    folder = files.folder
    if config is None:
        folder = next(
            (f for f in (folder, weights[0].parent) if (f / "config.json").exists()), folder
        )
        if not (folder / "config.json").exists():
            raise LoadError(f"there is no config.json in {folder}; give --config-file")
        config = read_json(folder / "config.json")
    config = {"model_type": "t5", **config} if "d_kv" in config else config  # old ones omit it
    config = with_yarn_context(config)
    tensors, decoded_config = decode_packing(tensors, config)
    family = find_family(decoded_config)
    if family:  # a library reads the files for itself, and needs to know their packing
        config = decoded_config
        tensors = standard_tensors(family, family_config(family, config), tensors)
    model_type = config.get("model_type", "")
    if self_contained:
        tokenizer = _tokenizer_of_gguf(metadata, model_type, tokenizer_path)
    else:
        tokenizer = load_tokenizer(folder, model_type, tokenizer_path)

    def optional(name: str) -> Config:
        # What lies beside a lone, complete file may belong to another model.
        unrelated = self_contained and files.is_one_file
        return {} if unrelated or not (folder / name).exists() else read_json(folder / name)

    return Checkpoint(
        name=files.name,
        folder=folder,
        files=files,
        source=source,
        weight_files=weights,
        config=config,
        generation_config={**sampling_defaults(metadata), **optional("generation_config.json")},
        tokenizer_config=optional("tokenizer_config.json"),
        tokenizer=tokenizer,
        tensors=quantise_all(tensors, source.quantize) if source.quantize else tensors,
        end_tokens=family.end_tokens if family else (),
    )


def _adapted(source: Source, files: ModelFiles) -> Checkpoint:
    config = read_json(files.folder / ADAPTER_CONFIG)
    weights = files.fetch(ADAPTER_WEIGHTS)
    base_name = config["base_model_name_or_path"]
    revision = config.get("revision")
    base = open_checkpoint(replace(source, model=base_name, revision=revision, quantize=None))
    if method := unsupported_packing(base.config):
        raise LoadError(
            f"its base {base.name} is quantised with {method}, which is not supported; "
            f"name the unquantised model as base_model_name_or_path in its {ADAPTER_CONFIG}"
        )
    name_in_base = partial(standard_name, find_family(base.config))
    tensors = merge_adapter(base.tensors, open_adapter(weights), config, name_in_base)
    tokenizer = base.tokenizer
    if (files.folder / "tokenizer.json").exists():
        tokenizer = load_tokenizer(files.folder, base.config.get("model_type", ""))
    elif template := template_file_in(files.folder):
        tokenizer = replace(tokenizer, chat_template=template)
    return replace(
        base,
        name=files.name,
        files=files,
        weight_files=[weights, files.folder / ADAPTER_CONFIG, *base.weight_files],
        tokenizer=tokenizer,
        tensors=quantise_all(tensors, source.quantize) if source.quantize else tensors,
    )


def _check_gguf_header(header: Header, *, needs_tokenizer: bool) -> None:
    from backends.loader.check_gguf_header import check_gguf_header

    check_gguf_header(header, needs_tokenizer=needs_tokenizer)


def _tokenizer_of_gguf(metadata: Config, model_type: str, given: Path | None) -> TokenizerSpec:
    from backends.checkpoint.gguf.tokenizer import gguf_tokenizer, with_gguf_settings

    if given is None:
        return gguf_tokenizer(metadata)
    return with_gguf_settings(load_tokenizer(given.parent, model_type, given), metadata)


def _open_weights(paths: list[Path], allow_pickle: bool) -> tuple[Config, Tensors]:
    if paths[0].suffix == ".safetensors":
        return {}, open_safetensors(paths)
    if paths[0].suffix in (".bin", ".pt", ".pth"):
        if not allow_pickle:
            raise LoadError(f"{paths[0].name} holds pickled weights, which need --allow-pickle")
        from backends.checkpoint.pickle_file import open_pickles

        return {}, open_pickles(paths)
    from backends.checkpoint.gguf.file import open_gguf

    return open_gguf(paths)
