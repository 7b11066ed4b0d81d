"""Gives one of Ollama's models the chat template that its Modelfile calls for."""

import logging
from dataclasses import replace

from backends.checkpoint.checkpoint import Checkpoint
from backends.checkpoint.hub.chat_template import download_chat_template
from backends.checkpoint.stores.advice import hub_repository
from backends.checkpoint.stores.makers_templates import template_repository
from backends.checkpoint.stores.ollama_template import choose_template
from backends.protocol import LoadError

log = logging.getLogger(__name__)


def with_modelfile_template(checkpoint: Checkpoint) -> Checkpoint:
    """It downloads nothing. With no template to be had, the checkpoint has a refusal."""
    if checkpoint.kind != "chat":  # a translator's template takes languages, which Go's cannot
        return checkpoint
    assert checkpoint.stored
    spec = checkpoint.tokenizer
    bos = spec.named_tokens.get("bos_token", "")
    adds_bos = spec.tokenizer.encode("").tokens[:1] == [bos]
    choice = choose_template(
        checkpoint.stored.address,
        checkpoint.modelfile,
        spec.chat_template,
        bos if adds_bos else "",
    )
    refusal = choice.refusal
    if refusal and (repository := hub_repository(checkpoint.stored.name)):
        refusal += f". huggingface.co has the whole model too: `stateroom serve {repository}`"
    return replace(
        checkpoint,
        tokenizer=replace(spec, chat_template=choice.source),
        template_warning=choice.warning,
        template_refusal=refusal,
    )


def with_makers_template(checkpoint: Checkpoint, *, download: bool) -> Checkpoint:
    """For a checkpoint that has a `template_refusal`. Raises that, unless a download mends it."""
    repository = template_repository(checkpoint.modelfile)
    if not (download and repository):
        raise LoadError(checkpoint.template_refusal)
    log.info("Downloading only the chat template of %s, for %s", repository, checkpoint.name)
    try:
        download_chat_template(repository)
    except LoadError as fault:
        raise LoadError(f"{checkpoint.template_refusal}. As for {repository}, {fault}") from fault
    return with_modelfile_template(checkpoint)
