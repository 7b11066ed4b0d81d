"""A repository's chat template alone, in the Hugging Face cache. Nothing else of it is fetched."""

from contextlib import suppress
from pathlib import Path

import huggingface_hub

from backends.checkpoint.hub.cache import cached_snapshot, earlier_snapshots
from backends.checkpoint.hub.folder import read_json
from backends.checkpoint.hub.snapshot import probe_hub
from backends.checkpoint.tokenizers.load import template_file_in
from backends.protocol import LoadError

_TOKENIZER_CONFIG = "tokenizer_config.json"
_FILES = ("chat_template.jinja", "chat_template.json", _TOKENIZER_CONFIG)


def cached_chat_template(repository: str) -> str | None:
    """It never uses the network."""
    main = cached_snapshot(repository, None)
    if main is None:
        return None
    for snapshot in [main, *earlier_snapshots(main)]:
        if template := _template_in(snapshot):
            return template
    return None


def download_chat_template(repository: str) -> None:
    from huggingface_hub.errors import RemoteEntryNotFoundError

    from backends.checkpoint.hub.faults import hub_faults

    # A file of a newer commit would move main away from a model that is cached whole.
    main = cached_snapshot(repository, None)
    revision = main.name if main else None
    with hub_faults("it is not downloaded", None):
        probe_hub(repository)
        for name in _FILES:
            with suppress(RemoteEntryNotFoundError):
                huggingface_hub.hf_hub_download(repository, name, revision=revision)
            if cached_chat_template(repository):
                return
    raise LoadError("it has none")


def _template_in(snapshot: Path) -> str | None:
    if template := template_file_in(snapshot):
        return template
    config = snapshot / _TOKENIZER_CONFIG
    template = read_json(config).get("chat_template") if config.exists() else None
    return template if isinstance(template, str) else None
