"""A loaded model, with all that is needed to turn requests into jobs for it."""

import logging
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import jinja2

from backends.checkpoint.checkpoint import Config, Source, open_checkpoint
from backends.hardware import Hardware
from backends.protocol import Backend, LoadError
from backends.select import load_backend
from gateway.engine.job import Sampling
from gateway.prompt.chat import ChatTemplate
from gateway.prompt.source import SourceTemplate
from gateway.settings import Settings
from gateway.text import decode_text
from gateway.translation.forms import Form, find_form
from gateway.vocabulary import Vocabulary

log = logging.getLogger(__name__)

CONFIGURED_SAMPLING = ("temperature", "top_p", "top_k", "min_p", "repetition_penalty")


@dataclass(frozen=True)
class Model:
    name: str
    created: int
    backend: Backend[Any]
    vocabulary: Vocabulary
    template: ChatTemplate | SourceTemplate
    sampling: Sampling  # for what a request leaves out
    context: int
    translation: Form | None
    exact: bool = False  # every request must replay, with a seed or without
    drafts: bool = False
    draft_model: Backend[Any] | None = None


def load_model(source: Source, settings: Settings, hardware: Hardware) -> Model:
    try:
        return _load(source, settings, hardware)
    except Exception as fault:  # a damaged file can break any of the libraries that read it
        log.debug("The load failed", exc_info=fault)
        raise LoadError(f"Cannot load {source.model}: {_one_line(fault)}") from fault


def _load(source: Source, settings: Settings, hardware: Hardware) -> Model:
    override = _read_template(settings.chat_template) if settings.chat_template else None
    checkpoint = open_checkpoint(source)
    spec = checkpoint.tokenizer
    vocabulary = Vocabulary(spec.tokenizer, spec.named_tokens, checkpoint.end_ids())
    template = ChatTemplate(override or spec.chat_template, vocabulary)
    backend = load_backend(checkpoint, hardware)
    info = backend.info
    context = settings.context_length or info.context
    if context > info.context and not info.context_is_soft:
        raise LoadError(f"--context-length {context} is over its limit of {info.context}")
    generation, traits = (
        checkpoint.generation_config,
        {**checkpoint.tokenizer_config, **checkpoint.config},
    )
    if info.encoder_decoder:  # a translation should not be a lottery
        generation = {"do_sample": False, **generation}
    return Model(
        name=checkpoint.name,
        created=int(time.time()),
        backend=backend,
        vocabulary=vocabulary,
        template=SourceTemplate(vocabulary) if info.encoder_decoder else template,
        sampling=default_sampling(generation, settings),
        context=context,
        exact=settings.exact,
        drafts=settings.drafts and not info.encoder_decoder,
        translation=find_form(traits | {"is_encoder_decoder": info.encoder_decoder}, vocabulary),
    )


def with_draft_model(model: Model, draft: Model) -> Model:
    for each in (model, draft):
        info = each.backend.info
        if not each.drafts or not info.packs_spans:
            raise LoadError(f"--draft-model needs drafts on, and our own decoder for {each.name}")
    if model.vocabulary.tokens() != draft.vocabulary.tokens():
        raise LoadError(f"--draft-model: {draft.name} and {model.name} have different vocabularies")
    return replace(model, draft_model=draft.backend)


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
