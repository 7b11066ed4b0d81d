"""A loaded model, with all that is needed to turn requests into jobs for it."""

import logging
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import jinja2

from backends.checkpoint.checkpoint import Config, Source, open_checkpoint
from backends.machine import usable_cores
from backends.protocol import Backend, LoadError
from backends.select import Hardware, load_backend
from gateway.engine.job import Sampling
from gateway.prompt.chat import ChatTemplate
from gateway.settings import Settings
from gateway.text import decode_text
from gateway.vocabulary import Vocabulary

log = logging.getLogger(__name__)

CONFIGURED_SAMPLING = ("temperature", "top_p", "top_k", "min_p", "repetition_penalty")


@dataclass(frozen=True)
class Model:
    name: str
    created: int
    backend: Backend[Any]
    vocabulary: Vocabulary
    template: ChatTemplate
    sampling: Sampling  # for what a request leaves out
    context: int


def load_model(source: Source, settings: Settings) -> Model:
    try:
        return _load(source, settings)
    except Exception as fault:  # a damaged file can break any of the libraries that read it
        log.debug("The load failed", exc_info=fault)
        raise LoadError(f"Cannot load {source.model}: {_one_line(fault)}") from fault


def _load(source: Source, settings: Settings) -> Model:
    override = _read_template(settings.chat_template) if settings.chat_template else None
    checkpoint = open_checkpoint(source)
    spec = checkpoint.tokenizer
    vocabulary = Vocabulary(spec.tokenizer, spec.named_tokens, checkpoint.end_ids())
    template = ChatTemplate(override or spec.chat_template, vocabulary)
    backend = load_backend(checkpoint, Hardware(settings.threads or usable_cores()))
    context = settings.context_length or backend.info.context
    if context > backend.info.context:
        raise LoadError(f"--context-length {context} is over its limit of {backend.info.context}")
    sampling = default_sampling(checkpoint.generation_config, settings)
    return Model(
        checkpoint.name, int(time.time()), backend, vocabulary, template, sampling, context
    )


def default_sampling(generation_config: Config, settings: Settings) -> Sampling:
    configured = {name: generation_config.get(name) for name in CONFIGURED_SAMPLING}
    if generation_config.get("do_sample") is False:
        configured["temperature"] = 0.0
    flags = {
        "temperature": settings.temperature,
        "top_p": settings.top_p,
        "repetition_penalty": settings.repeat_penalty,
        "repeat_last_n": settings.repeat_last_n,
    }
    return overridden(overridden(Sampling(), configured), flags)


def overridden(sampling: Sampling, values: Config) -> Sampling:
    return replace(sampling, **{name: v for name, v in values.items() if v is not None})


def _read_template(path: Path) -> str:
    try:
        source = decode_text(path.read_bytes())
    except OSError as fault:
        raise LoadError(f"cannot read --chat-template {path}: {fault.strerror}") from fault
    if "messages" not in source:
        raise LoadError(f"--chat-template {path} never uses the variable `messages`")
    return source


def _one_line(fault: Exception) -> str:
    match fault:
        case KeyError():
            return f"its files lack the entry {fault}"
        case jinja2.TemplateSyntaxError():
            return f"the chat template is broken at line {fault.lineno}: {fault.message}"
        case _:
            return str(fault).strip().partition("\n")[0] or repr(fault)
