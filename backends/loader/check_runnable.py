"""Refuses a model that neither our code nor a library here would run, without loading it."""

import re

from backends.checkpoint.config import Config
from backends.checkpoint.hub.weight_names import has_standard_name
from backends.checkpoint.kind import is_encoder_decoder
from backends.checkpoint.quantisation.packings import DECODED_FROM, refuse_packed
from backends.checkpoint.remote_code import check_code
from backends.embedding.registry import find_encoder
from backends.fallback.model import refuse_stateful
from backends.fallback.model_types import known_model_types
from backends.fallback.requirements import check_weights, mlx_lm_reads, needs_own_code
from backends.loader.gather_files import GatheredFiles
from backends.models.registry import find_family
from backends.protocol import LoadError

_GENERATIVE_HEAD = re.compile("ForCausalLM|LMHead|ForConditionalGeneration|MTModel")


def check_runnable(gathered: GatheredFiles, config: Config) -> None:
    embeds = bool(gathered.innermost.embedder_kind(config))
    if embeds and find_encoder(config, gathered.innermost.embedding_modules):
        return
    if not embeds:
        _refuse_other_task(config)
        if find_family(config):
            return
        refuse_stateful(config)
    quantize = bool(gathered.source.quantize)
    is_quantised = quantize or DECODED_FROM in config
    is_standard = has_standard_name(gathered.weights[0]) and not is_quantised
    check_weights(config, is_standard=is_standard, quantize=quantize)
    if not embeds and _suits_mlx_lm(gathered, config):
        return

    refuse_packed(config)
    known_types = known_model_types().transformers
    if needs_own_code(config, known_types, trusted=gathered.source.trust_remote_code):
        check_code(gathered.files, config)
    elif not embeds:
        _check_generates(config)


def has_generative_head(config: Config) -> bool:
    """One that does not say is taken to have one."""
    architectures = config.get("architectures")
    return not architectures or any(map(_GENERATIVE_HEAD.search, architectures))


def _suits_mlx_lm(gathered: GatheredFiles, config: Config) -> bool:
    is_readable = mlx_lm_reads(config, gathered.weights[0])
    return is_readable and config.get("model_type") in known_model_types().mlx_lm


def _refuse_other_task(config: Config) -> None:
    """A bare model, such as BartModel, names no task: its embeddings may serve as its head."""
    if has_generative_head(config) or "auto_map" in config:  # its own code may use any name
        return
    if "For" in config["architectures"][0]:
        raise _no_generator(config)


def _check_generates(config: Config) -> None:
    types = known_model_types()
    model_type = config["model_type"]
    generators = types.encoder_decoders if is_encoder_decoder(config) else types.decoders
    if model_type not in generators:
        raise LoadError(f"transformers has no text generator of the type {model_type}")
    is_encoder = model_type in types.encoders and not is_encoder_decoder(config)
    if is_encoder and not has_generative_head(config):
        raise _no_generator(config)


def _no_generator(config: Config) -> LoadError:
    return LoadError(
        f"it is a {config['architectures'][0]}, which generates no text, and has no modules.json "
        "to make it an embedding model"
    )
